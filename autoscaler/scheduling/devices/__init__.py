"""Dynamic Resource Allocation: whether the ResourceClaims of a pod can be allocated on a node."""
