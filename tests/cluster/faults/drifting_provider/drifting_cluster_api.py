"""A provider plugin: Cluster API, except that the Nodes named in the variable DRIFTED_NODES have drifted.

Cluster API rolls outdated Machines by itself, so its own provider reports no drift. AWS's does.
"""

import os

from msgspec.structs import replace

from providers.clusterapi.provider import connect


def create(context):
    provider = connect(context)
    listed, drifted = provider.groups, os.environ["DRIFTED_NODES"].split()

    def with_drift(group):
        instances = (
            replace(one, drift="another image") if one.node_name in drifted else one for one in group.instances
        )
        return replace(group, instances=tuple(instances))

    provider.groups = lambda: [with_drift(group) for group in listed()]
    return provider
