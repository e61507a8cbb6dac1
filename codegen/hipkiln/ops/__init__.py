"""The ops that a matrix may name."""
