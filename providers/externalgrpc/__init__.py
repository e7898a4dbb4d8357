"""Any cloud, through a server that speaks the Cluster Autoscaler's externalgrpc contract."""

from autoscaler.provider import Provider, ProviderContext
from providers.externalgrpc.config import read_config
from providers.externalgrpc.provider import GrpcProvider


def create(context: ProviderContext) -> Provider:
    return GrpcProvider(read_config(context.settings.cloud_config), context)
