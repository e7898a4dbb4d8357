"""The limiter, and the one way to an API server."""
