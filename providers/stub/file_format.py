"""The fields of the stub's file. docs/providers/stub.md explains each."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

MAX_MACHINES = 5000
"""The most machines whose state fits in one ConfigMap."""

Size = Annotated[int, Meta(ge=0, le=MAX_MACHINES)]
Count = Annotated[int, Meta(ge=0, le=10**9)]
Share = Annotated[float, Meta(ge=0, le=1)]


class Section(Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    """A part of the file. An unknown field is an error, or a typo could silently drop the stock-out under test."""


class DelaysSection(Section, frozen=True):
    call: str | None = None
    boot: str | None = None
    failure: str | None = None
    shutdown: str | None = None


class TaintSection(Section, frozen=True):
    key: str
    value: str = ""
    effect: str = "NoSchedule"


class OptionsSection(Section, frozen=True):
    scale_down_utilization_threshold: Share | None = None
    scale_down_gpu_utilization_threshold: Share | None = None
    scale_down_unneeded_time: str | None = None
    scale_down_unready_time: str | None = None
    max_node_provision_time: str | None = None
    max_node_startup_time: str | None = None
    ignore_daemonsets_utilization: bool | None = None


class GroupSection(Section, frozen=True):
    name: str
    max: Size
    cpu: str
    memory: str
    min: Size = 0
    size: Size | None = None
    pods: Count = 110
    gpus: Count = 0
    gpu_type: str = "simulated"
    devices: str = ""
    resources: dict[str, str] = {}
    reserved: dict[str, str] = {}
    instance_type: str = ""
    zone: str = ""
    arch: str = "amd64"
    image: str = ""
    labels: dict[str, str] = {}
    taints: tuple[TaintSection, ...] = ()
    price: Annotated[float, Meta(ge=0, le=1e9)] | None = None
    pause: Literal["", "scale-down", "all"] = ""
    options: OptionsSection = OptionsSection()
    max_node_age: str = ""
    max_disrupted_nodes: str = ""
    disruption_window: str = ""
    scheduled_min: str = ""
    boot_delay: str | None = None
    stock: Count | None = None
    slow_every: Count = 0
    slow_boot_delay: str = "5m"
    never_join_every: Count = 0
    interrupt_every: Count = 0
    interrupt_after: str = "5m"
    notice_period: str = "2m"


class CloudSection(Section, frozen=True):
    groups: Annotated[tuple[GroupSection, ...], Meta(min_length=1, max_length=1000)]
    version: Literal[1] = 1
    flavour: str = "generic"
    delays: DelaysSection = DelaysSection()
    quota: dict[str, str] = {}
    allow_real_nodes: bool = False
