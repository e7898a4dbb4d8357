"""Node groups that are Cluster API MachineDeployments, MachineSets and MachinePools."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from autoscaler.provider import Provider, ProviderContext


def create(context: "ProviderContext") -> "Provider":
    # Imported here, so that reading objects from a file needs no client.
    from providers.clusterapi.provider import connect

    return connect(context)
