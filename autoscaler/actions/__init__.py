"""Carries a plan out, beside the loop."""
