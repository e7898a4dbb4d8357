"""The read-only HTTP side: status, explanations, metrics and the page."""
