"""Plans without a cluster: snapshots of one, files that describe or change one, and what the planner makes of them."""
