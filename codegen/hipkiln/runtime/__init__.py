"""Loads a built library, plans calls and launches them. Imports no Jinja, YAML or compiler."""
