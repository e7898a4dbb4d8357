"""A simulated cloud, for demos and rehearsals. Its groups come from a file, and its machines are only Node objects."""

from autoscaler.files import BadFile
from autoscaler.provider import BadConfig, Provider, ProviderContext
from providers.stub.config import load_cloud
from providers.stub.provider import StubProvider


def create(context: ProviderContext) -> Provider:
    settings = context.settings
    if not settings.cloud_config:
        raise BadConfig("--cloud-provider=stub needs --cloud-config, a file of groups such as examples/stub.yaml")
    if settings.nodes or settings.node_group_auto_discovery:
        raise BadConfig("--cloud-provider=stub takes its groups from its file: drop --nodes and auto-discovery")
    try:
        cloud = load_cloud(settings.cloud_config)
    except BadFile as error:
        raise BadConfig(f"--cloud-config {error}") from error
    return StubProvider(cloud, context)
