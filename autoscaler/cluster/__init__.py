"""From watch events to the current snapshot."""
