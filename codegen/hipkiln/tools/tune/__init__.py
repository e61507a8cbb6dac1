"""Finds the fastest instance for each problem: `candidates` says what to time, `session` times."""
