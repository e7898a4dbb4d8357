"""Capacity ahead of the pods: ProvisioningRequests and CapacityBuffers."""
