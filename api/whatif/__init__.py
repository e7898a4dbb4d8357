"""`nodetide snapshot` and `nodetide plan`: saves a cluster to a file, and runs the planner on files."""
