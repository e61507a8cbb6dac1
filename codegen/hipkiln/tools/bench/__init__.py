"""Times problems on a GPU, beside other libraries. Only `measure` and `checker` need torch."""
