"""The AWS provider: EC2 Auto Scaling groups, including those behind EKS managed node groups."""

from autoscaler.polling import busy_pace
from autoscaler.provider import Provider, ProviderContext
from providers.aws.endpoints import read_endpoints
from providers.aws.group_filter import GroupFilter
from providers.aws.provider import AwsProvider
from providers.aws.session import AwsClient


def create(context: ProviderContext) -> Provider:
    settings = context.settings
    group_filter = GroupFilter.parse(settings.nodes, settings.node_group_auto_discovery)
    aws = AwsClient(context.limiter, read_endpoints(settings.cloud_config) if settings.cloud_config else {})
    return AwsProvider(
        aws,
        group_filter,
        context.changed,
        busy=busy_pace(settings.scan_interval),
        replaces_drifted=settings.replace_drifted_nodes,
    )
