from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Empty(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class GPULabelResponse(_message.Message):
    __slots__ = ("label",)
    LABEL_FIELD_NUMBER: _ClassVar[int]
    label: str
    def __init__(self, label: _Optional[str] = ...) -> None: ...

class NodeGroupsResponse(_message.Message):
    __slots__ = ("groups",)
    GROUPS_FIELD_NUMBER: _ClassVar[int]
    groups: _containers.RepeatedCompositeFieldContainer[Group]
    def __init__(self, groups: _Optional[_Iterable[_Union[Group, _Mapping]]] = ...) -> None: ...

class Group(_message.Message):
    __slots__ = ("id", "min_size", "max_size")
    ID_FIELD_NUMBER: _ClassVar[int]
    MIN_SIZE_FIELD_NUMBER: _ClassVar[int]
    MAX_SIZE_FIELD_NUMBER: _ClassVar[int]
    id: str
    min_size: int
    max_size: int
    def __init__(self, id: _Optional[str] = ..., min_size: _Optional[int] = ..., max_size: _Optional[int] = ...) -> None: ...

class GroupRequest(_message.Message):
    __slots__ = ("id",)
    ID_FIELD_NUMBER: _ClassVar[int]
    id: str
    def __init__(self, id: _Optional[str] = ...) -> None: ...

class TargetSizeResponse(_message.Message):
    __slots__ = ("target_size",)
    TARGET_SIZE_FIELD_NUMBER: _ClassVar[int]
    target_size: int
    def __init__(self, target_size: _Optional[int] = ...) -> None: ...

class NodesResponse(_message.Message):
    __slots__ = ("instances",)
    INSTANCES_FIELD_NUMBER: _ClassVar[int]
    instances: _containers.RepeatedCompositeFieldContainer[Instance]
    def __init__(self, instances: _Optional[_Iterable[_Union[Instance, _Mapping]]] = ...) -> None: ...

class Instance(_message.Message):
    __slots__ = ("id", "status")
    ID_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    id: str
    status: InstanceStatus
    def __init__(self, id: _Optional[str] = ..., status: _Optional[_Union[InstanceStatus, _Mapping]] = ...) -> None: ...

class InstanceStatus(_message.Message):
    __slots__ = ("state", "error")
    class State(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        UNSPECIFIED: _ClassVar[InstanceStatus.State]
        RUNNING: _ClassVar[InstanceStatus.State]
        CREATING: _ClassVar[InstanceStatus.State]
        DELETING: _ClassVar[InstanceStatus.State]
    UNSPECIFIED: InstanceStatus.State
    RUNNING: InstanceStatus.State
    CREATING: InstanceStatus.State
    DELETING: InstanceStatus.State
    STATE_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    state: InstanceStatus.State
    error: InstanceError
    def __init__(self, state: _Optional[_Union[InstanceStatus.State, str]] = ..., error: _Optional[_Union[InstanceError, _Mapping]] = ...) -> None: ...

class InstanceError(_message.Message):
    __slots__ = ("code", "message")
    CODE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    code: str
    message: str
    def __init__(self, code: _Optional[str] = ..., message: _Optional[str] = ...) -> None: ...

class ResizeRequest(_message.Message):
    __slots__ = ("delta", "id")
    DELTA_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    delta: int
    id: str
    def __init__(self, delta: _Optional[int] = ..., id: _Optional[str] = ...) -> None: ...

class DeleteNodesRequest(_message.Message):
    __slots__ = ("nodes", "id")
    NODES_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    nodes: _containers.RepeatedCompositeFieldContainer[NodeReference]
    id: str
    def __init__(self, nodes: _Optional[_Iterable[_Union[NodeReference, _Mapping]]] = ..., id: _Optional[str] = ...) -> None: ...

class NodeReference(_message.Message):
    __slots__ = ("provider_id", "name", "labels", "annotations")
    class LabelsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class AnnotationsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    PROVIDER_ID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    ANNOTATIONS_FIELD_NUMBER: _ClassVar[int]
    provider_id: str
    name: str
    labels: _containers.ScalarMap[str, str]
    annotations: _containers.ScalarMap[str, str]
    def __init__(self, provider_id: _Optional[str] = ..., name: _Optional[str] = ..., labels: _Optional[_Mapping[str, str]] = ..., annotations: _Optional[_Mapping[str, str]] = ...) -> None: ...

class TemplateResponse(_message.Message):
    __slots__ = ("old_node", "node")
    OLD_NODE_FIELD_NUMBER: _ClassVar[int]
    NODE_FIELD_NUMBER: _ClassVar[int]
    old_node: bytes
    node: bytes
    def __init__(self, old_node: _Optional[bytes] = ..., node: _Optional[bytes] = ...) -> None: ...

class OptionsRequest(_message.Message):
    __slots__ = ("id", "defaults")
    ID_FIELD_NUMBER: _ClassVar[int]
    DEFAULTS_FIELD_NUMBER: _ClassVar[int]
    id: str
    defaults: Options
    def __init__(self, id: _Optional[str] = ..., defaults: _Optional[_Union[Options, _Mapping]] = ...) -> None: ...

class OptionsResponse(_message.Message):
    __slots__ = ("options",)
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    options: Options
    def __init__(self, options: _Optional[_Union[Options, _Mapping]] = ...) -> None: ...

class Options(_message.Message):
    __slots__ = ("scale_down_utilization_threshold", "scale_down_gpu_utilization_threshold", "old_scale_down_unneeded_time", "old_scale_down_unready_time", "old_max_node_provision_time", "zero_or_max_node_scaling", "ignore_daemonsets_utilization", "scale_down_unneeded_time", "scale_down_unready_time", "max_node_provision_time")
    SCALE_DOWN_UTILIZATION_THRESHOLD_FIELD_NUMBER: _ClassVar[int]
    SCALE_DOWN_GPU_UTILIZATION_THRESHOLD_FIELD_NUMBER: _ClassVar[int]
    OLD_SCALE_DOWN_UNNEEDED_TIME_FIELD_NUMBER: _ClassVar[int]
    OLD_SCALE_DOWN_UNREADY_TIME_FIELD_NUMBER: _ClassVar[int]
    OLD_MAX_NODE_PROVISION_TIME_FIELD_NUMBER: _ClassVar[int]
    ZERO_OR_MAX_NODE_SCALING_FIELD_NUMBER: _ClassVar[int]
    IGNORE_DAEMONSETS_UTILIZATION_FIELD_NUMBER: _ClassVar[int]
    SCALE_DOWN_UNNEEDED_TIME_FIELD_NUMBER: _ClassVar[int]
    SCALE_DOWN_UNREADY_TIME_FIELD_NUMBER: _ClassVar[int]
    MAX_NODE_PROVISION_TIME_FIELD_NUMBER: _ClassVar[int]
    scale_down_utilization_threshold: float
    scale_down_gpu_utilization_threshold: float
    old_scale_down_unneeded_time: Nanoseconds
    old_scale_down_unready_time: Nanoseconds
    old_max_node_provision_time: Nanoseconds
    zero_or_max_node_scaling: bool
    ignore_daemonsets_utilization: bool
    scale_down_unneeded_time: Seconds
    scale_down_unready_time: Seconds
    max_node_provision_time: Seconds
    def __init__(self, scale_down_utilization_threshold: _Optional[float] = ..., scale_down_gpu_utilization_threshold: _Optional[float] = ..., old_scale_down_unneeded_time: _Optional[_Union[Nanoseconds, _Mapping]] = ..., old_scale_down_unready_time: _Optional[_Union[Nanoseconds, _Mapping]] = ..., old_max_node_provision_time: _Optional[_Union[Nanoseconds, _Mapping]] = ..., zero_or_max_node_scaling: _Optional[bool] = ..., ignore_daemonsets_utilization: _Optional[bool] = ..., scale_down_unneeded_time: _Optional[_Union[Seconds, _Mapping]] = ..., scale_down_unready_time: _Optional[_Union[Seconds, _Mapping]] = ..., max_node_provision_time: _Optional[_Union[Seconds, _Mapping]] = ...) -> None: ...

class PriceRequest(_message.Message):
    __slots__ = ("node", "old_start", "old_end", "start", "end")
    NODE_FIELD_NUMBER: _ClassVar[int]
    OLD_START_FIELD_NUMBER: _ClassVar[int]
    OLD_END_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    node: NodeReference
    old_start: Seconds
    old_end: Seconds
    start: Seconds
    end: Seconds
    def __init__(self, node: _Optional[_Union[NodeReference, _Mapping]] = ..., old_start: _Optional[_Union[Seconds, _Mapping]] = ..., old_end: _Optional[_Union[Seconds, _Mapping]] = ..., start: _Optional[_Union[Seconds, _Mapping]] = ..., end: _Optional[_Union[Seconds, _Mapping]] = ...) -> None: ...

class PriceResponse(_message.Message):
    __slots__ = ("price",)
    PRICE_FIELD_NUMBER: _ClassVar[int]
    price: float
    def __init__(self, price: _Optional[float] = ...) -> None: ...

class Seconds(_message.Message):
    __slots__ = ("seconds", "nanos")
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    NANOS_FIELD_NUMBER: _ClassVar[int]
    seconds: int
    nanos: int
    def __init__(self, seconds: _Optional[int] = ..., nanos: _Optional[int] = ...) -> None: ...

class Nanoseconds(_message.Message):
    __slots__ = ("nanoseconds",)
    NANOSECONDS_FIELD_NUMBER: _ClassVar[int]
    nanoseconds: int
    def __init__(self, nanoseconds: _Optional[int] = ...) -> None: ...

class Node(_message.Message):
    __slots__ = ("metadata", "spec", "status")
    class Metadata(_message.Message):
        __slots__ = ("name", "labels", "annotations")
        class LabelsEntry(_message.Message):
            __slots__ = ("key", "value")
            KEY_FIELD_NUMBER: _ClassVar[int]
            VALUE_FIELD_NUMBER: _ClassVar[int]
            key: str
            value: str
            def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
        class AnnotationsEntry(_message.Message):
            __slots__ = ("key", "value")
            KEY_FIELD_NUMBER: _ClassVar[int]
            VALUE_FIELD_NUMBER: _ClassVar[int]
            key: str
            value: str
            def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
        NAME_FIELD_NUMBER: _ClassVar[int]
        LABELS_FIELD_NUMBER: _ClassVar[int]
        ANNOTATIONS_FIELD_NUMBER: _ClassVar[int]
        name: str
        labels: _containers.ScalarMap[str, str]
        annotations: _containers.ScalarMap[str, str]
        def __init__(self, name: _Optional[str] = ..., labels: _Optional[_Mapping[str, str]] = ..., annotations: _Optional[_Mapping[str, str]] = ...) -> None: ...
    class Taint(_message.Message):
        __slots__ = ("key", "value", "effect")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        EFFECT_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        effect: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ..., effect: _Optional[str] = ...) -> None: ...
    class Spec(_message.Message):
        __slots__ = ("provider_id", "taints")
        PROVIDER_ID_FIELD_NUMBER: _ClassVar[int]
        TAINTS_FIELD_NUMBER: _ClassVar[int]
        provider_id: str
        taints: _containers.RepeatedCompositeFieldContainer[Node.Taint]
        def __init__(self, provider_id: _Optional[str] = ..., taints: _Optional[_Iterable[_Union[Node.Taint, _Mapping]]] = ...) -> None: ...
    class Quantity(_message.Message):
        __slots__ = ("text",)
        TEXT_FIELD_NUMBER: _ClassVar[int]
        text: str
        def __init__(self, text: _Optional[str] = ...) -> None: ...
    class Status(_message.Message):
        __slots__ = ("capacity", "allocatable")
        class CapacityEntry(_message.Message):
            __slots__ = ("key", "value")
            KEY_FIELD_NUMBER: _ClassVar[int]
            VALUE_FIELD_NUMBER: _ClassVar[int]
            key: str
            value: Node.Quantity
            def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Node.Quantity, _Mapping]] = ...) -> None: ...
        class AllocatableEntry(_message.Message):
            __slots__ = ("key", "value")
            KEY_FIELD_NUMBER: _ClassVar[int]
            VALUE_FIELD_NUMBER: _ClassVar[int]
            key: str
            value: Node.Quantity
            def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Node.Quantity, _Mapping]] = ...) -> None: ...
        CAPACITY_FIELD_NUMBER: _ClassVar[int]
        ALLOCATABLE_FIELD_NUMBER: _ClassVar[int]
        capacity: _containers.MessageMap[str, Node.Quantity]
        allocatable: _containers.MessageMap[str, Node.Quantity]
        def __init__(self, capacity: _Optional[_Mapping[str, Node.Quantity]] = ..., allocatable: _Optional[_Mapping[str, Node.Quantity]] = ...) -> None: ...
    METADATA_FIELD_NUMBER: _ClassVar[int]
    SPEC_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    metadata: Node.Metadata
    spec: Node.Spec
    status: Node.Status
    def __init__(self, metadata: _Optional[_Union[Node.Metadata, _Mapping]] = ..., spec: _Optional[_Union[Node.Spec, _Mapping]] = ..., status: _Optional[_Union[Node.Status, _Mapping]] = ...) -> None: ...
