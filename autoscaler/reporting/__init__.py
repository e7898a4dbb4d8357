"""What happened, for people: the report, Kubernetes events and the status ConfigMap."""
