"""The demo: the real service on a real control plane with a simulated cloud, narrated as it runs."""
