"""Kueue quota that follows what the node groups can provide."""
