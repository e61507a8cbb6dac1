"""Times problems on a GPU, beside other libraries. Only `measure` needs torch."""
