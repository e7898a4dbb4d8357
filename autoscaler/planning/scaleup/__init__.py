"""Decides which node groups grow for the pending pods, and by how many nodes."""
