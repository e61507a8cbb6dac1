"""What the commands do with a built library, for any op."""
