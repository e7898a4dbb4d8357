"""Recognises interruption notices: the signs on a Node that its cloud is about to end the machine."""

from autoscaler.model.nodes import SIMULATED_NOTICE, Node, Taint
from autoscaler.settings import Settings

ASG_TERMINATION = "aws-node-termination-handler/asg-lifecycle-termination"
"""An Auto Scaling group is ending the instance, as it also does at our own request. Its capacity is not in doubt."""

# The Node Termination Handler's rebalance-recommendation is left out: such an instance may run on for days.
_WELL_KNOWN = {
    "aws-node-termination-handler/spot-itn",
    "aws-node-termination-handler/scheduled-maintenance",
    ASG_TERMINATION,
    "cloud.google.com/impending-node-termination",
    "aks-node-termination-handler/preempt",
    "aks-node-termination-handler/terminate",
    SIMULATED_NOTICE,
}


def is_notice(taint: Taint, settings: Settings) -> bool:
    return taint.key in _WELL_KNOWN or taint.key in settings.interruption_taint


def notice_of(node: Node, settings: Settings) -> str:
    """The name of the condition or taint that announces the node's end. Empty if there is none."""
    return node.notice or next((taint.key for taint in node.taints if is_notice(taint, settings)), "")
