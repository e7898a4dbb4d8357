"""Places pods on nodes in a simulation. Scale-up, scale-down and capacity requests all use it."""
