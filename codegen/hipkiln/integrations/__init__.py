"""What stands behind `load()` without a folder, the framework modules and `init --model`."""
