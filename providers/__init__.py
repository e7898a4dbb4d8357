"""The built-in providers, each found through the entry-point group nodetide.providers."""
