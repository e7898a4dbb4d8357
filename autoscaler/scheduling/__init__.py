"""Simulates the scheduler's filters: which nodes a pod fits, and why not the others. No I/O and no clock."""
