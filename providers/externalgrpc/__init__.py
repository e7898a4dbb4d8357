"""The externalgrpc provider: a client for any server that speaks the Cluster Autoscaler's gRPC protocol."""

from autoscaler.provider import Provider, ProviderContext
from providers.externalgrpc.config import read_config
from providers.externalgrpc.provider import GrpcProvider


def create(context: ProviderContext) -> Provider:
    return GrpcProvider(read_config(context.settings.cloud_config), context)
