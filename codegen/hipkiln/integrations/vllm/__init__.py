"""vLLM's attention back end HIPKILN. vLLM finds `plugin.register` by an entry point."""
