"""From pending pods to the nodes to add, and each pod's place on them."""
