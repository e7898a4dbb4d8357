"""The state that survives a restart, and how it is stored."""
