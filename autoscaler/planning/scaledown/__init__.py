"""Which nodes go and why, and the drain that empties them."""
