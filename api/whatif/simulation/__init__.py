"""A simulated cluster and cloud around the production planner, on a simulated clock."""
