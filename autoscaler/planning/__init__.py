"""Snapshot, memory, settings and time in; plan and memory out. No I/O and no clock."""
