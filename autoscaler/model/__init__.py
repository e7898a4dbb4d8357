"""Frozen values that every other part reads."""
