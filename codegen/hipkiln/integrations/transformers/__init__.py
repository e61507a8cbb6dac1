"""transformers' attention and mask functions, which `hipkiln.transformers` registers."""
