"""The read-only HTTP server: status, explanations, metrics and the status page."""
