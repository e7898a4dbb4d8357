"""`nodetide replay`: from files to a timeline of demand, and from its simulation to a report."""
