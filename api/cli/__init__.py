"""Flags, commands and wiring."""
