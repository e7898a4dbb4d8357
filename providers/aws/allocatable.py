"""Predicts the capacity and allocatable resources that a new node's kubelet will report. No I/O.

The defaults are those of EKS's images: Amazon Linux (awslabs/amazon-eks-ami) and Bottlerocket.
"""

import ast
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from autoscaler.model.nodes import NodeTemplate
from autoscaler.model.units import CPU, GIB, MEMORY, PODS
from providers.aws.instance_types import GPU, InstanceType
from providers.aws.launch_templates import LaunchSettings
from providers.aws.userdata import Image, UserData
from providers.values import number, quantity

DISK = "ephemeral-storage"
KUBELET_MAX_PODS = 110

_MIB = 2**20
_Tiers = Sequence[tuple[float, float]]
"""Like tax brackets: the width of each tier, and the share that is taken of it."""
_RESERVED_CPU: _Tiers = ((1000, 0.06), (1000, 0.01), (2000, 0.005), (math.inf, 0.0025))
_HIDDEN_MEMORY: _Tiers = ((16 * GIB, 0.05), (math.inf, 0.02))
"""An estimate of the memory that the hypervisor and the kernel keep from the kubelet. AWS does not publish it.

The estimate is low on purpose. The first node corrects a template that is too large, but a group whose template is too
small for a pod never gets that node.
"""
_EVICTION_DEFAULTS = {MEMORY: ("memory.available", "100Mi"), DISK: ("nodefs.available", "10%")}
_LONGEST_EXPRESSION = 200
_OPERATORS: Mapping[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
}


def predict_resources(machine: InstanceType, launch: LaunchSettings, managed: bool) -> NodeTemplate:
    """A template with only capacity and allocatable. `managed` is true for an EKS managed node group."""
    user_data = launch.user_data
    eks_defaults = user_data.image not in (Image.OTHER, Image.WINDOWS)
    cpu = int(min(machine.cpu, launch.max_cpu))
    capacity = {
        CPU: cpu,
        MEMORY: machine.memory - _tiered(machine.memory, _HIDDEN_MEMORY) // _MIB * _MIB,
        DISK: _disk(machine, launch, eks_defaults),
        GPU: machine.gpus,
        PODS: user_data.max_pods or (_default_pods(machine, user_data, managed) if eks_defaults else KUBELET_MAX_PODS),
    }
    reserved: dict[str, int] = {}
    if eks_defaults:
        # Amazon Linux reserves for as many pods as the network interfaces allow, whatever the kubelet's limit is.
        pods = capacity[PODS] if user_data.image is Image.BOTTLEROCKET else _eni_limit(machine, user_data)
        reserved = {CPU: _tiered(cpu, _RESERVED_CPU), MEMORY: (255 + 11 * pods) * _MIB, DISK: GIB}
    reserved |= _amounts(user_data.kube_reserved)
    withheld = reserved, _amounts(user_data.system_reserved), _eviction_thresholds(user_data, capacity)
    capacity = {name: amount for name, amount in capacity.items() if amount}
    allocatable = {
        name: max(0, amount - sum(part.get(name, 0) for part in withheld)) for name, amount in capacity.items()
    }
    return NodeTemplate(capacity, allocatable)


def _default_pods(machine: InstanceType, user_data: UserData, managed: bool) -> int:
    if user_data.ignores_eni_limit:
        return KUBELET_MAX_PODS
    if managed and user_data.image is Image.UNKNOWN:
        # EKS caps the pod limit in the user data that it writes, but that user data could not be read.
        return min(_eni_limit(machine, user_data), 250 if machine.cpu > 30_000 else KUBELET_MAX_PODS)
    return _eni_limit(machine, user_data)


def _eni_limit(machine: InstanceType, user_data: UserData) -> int:
    """The pods that the network interfaces allow, or what the user data's `maxPodsExpression` makes of that."""
    standard = machine.eni_pods or KUBELET_MAX_PODS
    if 0 < len(user_data.max_pods_expression) <= _LONGEST_EXPRESSION:
        names = {"default_enis": machine.interfaces, "ips_per_eni": machine.addresses_per_interface}
        with suppress(SyntaxError, ValueError, KeyError, ZeroDivisionError):
            formula = ast.parse(user_data.max_pods_expression.strip(), mode="eval").body
            if 0 < (pods := _calculate(formula, names | {"max_pods": standard})) < 2**31:
                return pods
    return standard


def _calculate(formula: ast.expr, names: Mapping[str, int]) -> int:
    """Evaluates integer arithmetic, which CEL and Python write alike. Anything else raises ValueError or KeyError."""
    match formula:
        case ast.Constant(value=int(value)):
            return value
        case ast.Name(id=name):
            return names[name]
        case ast.BinOp(left=left, op=operation, right=right):
            return _OPERATORS[type(operation)](_calculate(left, names), _calculate(right, names))
    raise ValueError("not arithmetic")


def _disk(machine: InstanceType, launch: LaunchSettings, eks_defaults: bool) -> int:
    """The bytes of the volume that holds the pods' files, or 0 if that is unknown."""
    if launch.user_data.local_disks == "raid0" and machine.instance_store:
        return machine.instance_store
    if launch.user_data.local_disks == "raid10" and machine.local_disks >= 4:
        return machine.instance_store // 2
    # Bottlerocket has a second volume for data. The other images use the root volume, under one of two names.
    devices = ("/dev/xvdb",) if launch.user_data.image is Image.BOTTLEROCKET else ("/dev/xvda", "/dev/sda1")
    if sizes := [launch.volumes[device] for device in devices if device in launch.volumes]:
        return sizes[0] * GIB
    if launch.user_data.image is Image.WINDOWS:
        return 50 * GIB
    return 20 * GIB if eks_defaults else 0


def _tiered(amount: float, tiers: _Tiers) -> int:
    taken = 0.0
    for width, share in tiers:
        taken += min(amount, width) * share
        amount = max(0, amount - width)
    return int(taken)


def _amounts(quantities: Mapping[str, str]) -> dict[str, int]:
    amounts = {}
    for name in quantities.keys() & {CPU, MEMORY, DISK}:
        with suppress(ValueError):
            amounts[name] = quantity(name, quantities[name])
    return amounts


def _eviction_thresholds(user_data: UserData, capacity: Mapping[str, int]) -> dict[str, int]:
    thresholds = {}
    for name, (signal, default) in _EVICTION_DEFAULTS.items():
        # The default comes first, so that it stays if the user data's value cannot be parsed.
        for text in (default, user_data.eviction_hard.get(signal, default)):
            with suppress(ValueError):
                if text.endswith("%"):
                    thresholds[name] = int(capacity[name] * min(100, number(text[:-1])) / 100)
                else:
                    thresholds[name] = quantity(name, text)
    return thresholds
