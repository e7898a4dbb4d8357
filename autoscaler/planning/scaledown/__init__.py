"""Scale-down: which nodes are removed and why, and the drains that empty them."""
