"""The demo: the real service on a real control plane, with a simulated cloud, and a story told while it happens."""
