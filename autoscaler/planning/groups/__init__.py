"""Each node group's state: its upcoming nodes, their readiness, its template, back-off and price."""
