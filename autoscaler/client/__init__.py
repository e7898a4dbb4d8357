"""The Kubernetes API client, and the request limiter that all traffic goes through."""
