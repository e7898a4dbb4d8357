"""EC2 Auto Scaling groups, those behind EKS managed node groups included."""

from autoscaler.polling import busy_pace
from autoscaler.provider import Provider, ProviderContext
from providers.aws.endpoints import read_endpoints
from providers.aws.provider import AwsProvider
from providers.aws.selection import Selection
from providers.aws.session import Aws


def create(context: ProviderContext) -> Provider:
    settings = context.settings
    selection = Selection.parse(settings.nodes, settings.node_group_auto_discovery)
    aws = Aws(context.limiter, read_endpoints(settings.cloud_config) if settings.cloud_config else {})
    return AwsProvider(aws, selection, context.changed, busy=busy_pace(settings.scan_interval))
