"""Where the optimized graph will run: which devices there are, and which kernels they have."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import tensorflow as tf

from tf_grappler_py.errors import OptionError
from tf_grappler_py.ir import Attrs, Node
from tf_grappler_py.tf_internals import build_port, build_utils, device_properties_pb2, eager_context, kernels


@dataclass(frozen=True)
class Device:
    """A device, present or only described. Zero means that a figure is not known."""

    name: str
    memory_bytes: int = 0
    compute_capability: tuple[int, int] = (0, 0)

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", canonical_device_name(self.name))

    @property
    def type(self) -> str:
        return type_of_device(self.name)

    @classmethod
    def of(cls, description: Any) -> Device:
        """From a `Device`, a full name, a mapping of fields, a `LogicalDevice` or a `NamedDevice` proto."""
        if isinstance(description, Device):
            return description
        if isinstance(description, Mapping):
            return cls(**description)
        if isinstance(description, device_properties_pb2.NamedDevice):
            properties = description.properties
            major, _, minor = properties.environment.get("architecture", "0").partition(".")
            return cls(description.name, properties.memory_size, (int(major), int(minor or 0)))
        return cls(getattr(description, "name", description))


def canonical_device_name(name: str) -> str:
    try:
        spec = tf.DeviceSpec.from_string(name)
    except (ValueError, AttributeError):
        raise OptionError(f"{name!r} is not a device name") from None
    if None in (spec.job, spec.replica, spec.task, spec.device_type, spec.device_index):
        raise OptionError(
            f"device name {name!r} is incomplete: write it like '/job:localhost/replica:0/task:0/device:GPU:0'"
        )
    return spec.to_string()


@functools.lru_cache(maxsize=1024)
def type_of_device(name: str) -> str:
    """Such as "GPU", or "" if the name leaves that open."""
    return tf.DeviceSpec.from_string(name).device_type or ""


def local_devices() -> tuple[Device, ...]:
    gpus = tf.config.get_visible_devices("GPU")
    details = tf.config.experimental.get_device_details(gpus[0]) if gpus else {}
    capability = details.get("compute_capability", (0, 0))
    eager_context.ensure_initialized()
    return tuple(
        Device(name, compute_capability=capability if type_of_device(name) == "GPU" else (0, 0))
        for name in eager_context.context().devices()
    )


@dataclass(frozen=True)
class Target:
    """A portable target is any stock TensorFlow. Otherwise it is this build, with its internal ops."""

    devices: tuple[Device, ...]
    portable: bool
    onednn: bool = field(default_factory=build_port.IsMklEnabled)

    @classmethod
    def of(cls, devices: Iterable[Any] | None, portable: bool) -> Target:
        return cls(local_devices() if devices is None else tuple(map(Device.of, devices)), portable)

    @functools.cached_property
    def gpus(self) -> tuple[Device, ...]:
        return tuple(device for device in self.devices if device.type == "GPU")

    def device_type(self, node: Node) -> str:
        """The kind of device that TensorFlow will place the node on."""
        if node.device and (requested := type_of_device(node.device)):
            return requested
        return "GPU" if self.gpus and has_kernel(node.attrs, "GPU") else "CPU"

    def uses_onednn(self, node: Node) -> bool:
        return self.onednn and not self.portable and self.device_type(node) == "CPU"

    def onednn_computes(self, dtype: tf.DType) -> bool:
        """Whether oneDNN takes this type on the CPU. Where it does not, TensorFlow falls back on its plain kernels."""
        return self.onednn and not self.portable and build_utils.IsDataTypeSupportedByOneDNNOnThisCPU(dtype)

    def can_run(self, attrs: Attrs, device_type: str) -> bool:
        return not (self.portable and attrs.op[0] == "_") and has_kernel(attrs, device_type)


def has_kernel(attrs: Attrs, device_type: str) -> bool:
    """Whether the op accepts these attributes' types, and has a kernel for them on that kind of device."""
    known = attrs.kernels
    if device_type not in known:
        label = attrs.get("_kernel", "")
        known[device_type] = attrs.is_direct_call or (
            attrs.info is not None
            and _satisfies(attrs, _allowed_types(attrs.info))
            and any(
                device in (device_type, "DEFAULT") and own_label == label and _satisfies(attrs, constraints)
                for device, own_label, constraints in _kernels(attrs.op)
            )
        )
    return known[device_type]


_Constraints = list[tuple[str, frozenset[int]]]


def _satisfies(attrs: Attrs, constraints: _Constraints) -> bool:
    for name, allowed in constraints:
        value = attrs.get(name, ())
        if any(dtype.as_datatype_enum not in allowed for dtype in (value if type(value) is tuple else (value,))):
            return False
    return True


def _type_constraints(declared: Iterable[Any]) -> _Constraints:
    return [(c.name, frozenset(c.allowed_values.list.type)) for c in declared if c.allowed_values.list.type]


@functools.cache
def _allowed_types(info: Any) -> _Constraints:
    return _type_constraints(info.definition.attr)


@functools.cache
def _kernels(op: str) -> list[tuple[str, str, _Constraints]]:
    registered = kernels.get_registered_kernels_for_op(op).kernel
    return [(kernel.device_type, kernel.label, _type_constraints(kernel.constraint)) for kernel in registered]
