"""A local control plane, for the demo and the tests."""
