"""Builds the cluster snapshot from watch events."""
