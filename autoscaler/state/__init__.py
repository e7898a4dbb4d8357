"""The memory that outlasts a restart."""
