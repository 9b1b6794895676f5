"""Each device's peak memory, simulated or measured."""

from __future__ import annotations

import collections
import math
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from tf_grappler_py.analysis.memory import SCRATCH, UNKNOWN, Buffer, Simulation, Usage, peak_of, placer
from tf_grappler_py.analysis.target import Target
from tf_grappler_py.inspection.reporting import ReportingInference
from tf_grappler_py.inspection.subject import Execution, Subject
from tf_grappler_py.ir.decode import find_node, node_name
from tf_grappler_py.ir.traversal import fan_in
from tf_grappler_py.options import Options


class GraphMemory:
    """Of an `Item`, a GraphDef, a `tf.Graph` or a `ConcreteFunction`. It takes `feeds` as `GraphProperties` does."""

    def __init__(self, graph: Any, fetches: Any = (), feeds: Any = ()) -> None:
        self._subject = Subject.of(graph, fetches, feeds)
        self.devices: dict[str, Usage] = {}  # By full name.
        self.unknown_tensors: list[str] = []  # Those that kept a simulation from telling a peak.

    def infer_statically(self, devices: Any = None) -> GraphMemory:
        """Simulate a run on these devices, which need not be present or large enough. Times count steps."""
        simulation, target = self._simulate(devices)
        self.unknown_tensors = [_label(each) for each in simulation.unknown]
        unsure = {each.device for each in simulation.unknown}
        names = dict.fromkeys([each.name for each in target.devices] + [each.device for each in simulation.buffers])
        self.devices = {name: Usage(UNKNOWN) if name in unsure else simulation.usage(name) for name in names}
        return self

    def infer_dynamically(self) -> GraphMemory:
        """Run the graph once here, and follow what the allocators do. Times are in microseconds."""
        executions = self._subject.run()
        start = min(execution.stats.all_start_micros for execution in executions)
        buffers = [each for each in self._simulate(None)[0].buffers if each.resident]
        buffers += [each for execution in executions for each in _allocations(execution, start)]
        self.unknown_tensors = []
        names = dict.fromkeys(each.device for each in buffers)
        self.devices = {name: peak_of(each for each in buffers if each.device == name) for name in names}
        return self

    def _simulate(self, devices: Any) -> tuple[Simulation, Target]:
        item = self._subject.item
        described = Options.parse({"devices": devices}).devices or sorted(item.devices) or None
        target, shapes = Target.of(described, portable=True), ReportingInference(self._subject)
        graph = shapes.graph
        if item.fetches:
            for node in graph:
                node.pinned = False
            for name in item.fetches:
                find_node(graph, node_name(name)).pinned = True
            needed = fan_in(node for node in graph if node.pinned)
            for node in graph:
                if node not in needed:
                    graph.remove(node)
        return Simulation(graph, shapes, placer(target)), target

    @property
    def worst_case(self) -> int:
        """The largest peak in bytes, or -1 if one is not known."""
        peaks = [usage.peak_bytes for usage in self.devices.values()]
        return UNKNOWN if UNKNOWN in peaks else max(peaks, default=UNKNOWN)

    def peak(self, device: str = "") -> Usage:
        """The peak on a device, named in full or like "GPU:0". By default, on the one that needs most."""
        wanted = tf.DeviceSpec.from_string(device)
        found = [usage for name, usage in self.devices.items() if _is_match(wanted, name)]
        if not found or any(usage.peak_bytes == UNKNOWN for usage in found):
            return Usage(UNKNOWN)
        return max(found, key=lambda usage: usage.peak_bytes)

    def __str__(self) -> str:
        lines = []
        for name, usage in self.devices.items():
            if usage.peak_bytes == UNKNOWN:
                lines.append(f"{name}: not known, as the size of {self.unknown_tensors[0]} is not")
                continue
            lines.append(f"{name}: {usage.peak_bytes:,} bytes, of which {usage.working_bytes:,} are working memory")
            lines += [f"{each.bytes:>16,}  {_label(each)}" for each in usage.live[:10]]
        return "\n".join(lines) or "Nothing has been inferred."


def _is_match(wanted: tf.DeviceSpec, name: str) -> bool:
    spec = tf.DeviceSpec.from_string(name)
    return spec.make_merged_spec(wanted) == spec


def _label(buffer: Buffer) -> str:
    return f"{buffer.node} (inside)" if buffer.output == SCRATCH else f"{buffer.node}:{buffer.output}"


def _allocations(execution: Execution, start: int) -> Iterator[Buffer]:
    """A trace lists under each node what it allocated, and when that was released."""
    stats = execution.stats
    ports = collections.defaultdict(list)
    for output in stats.output:
        ports[output.tensor_description.allocation_description.requested_bytes].append(output.slot)
    for allocator in stats.memory:
        device = execution.device
        if "GPU" in device and not allocator.allocator_name.startswith("GPU"):
            device = tf.DeviceSpec.from_string(device).replace(device_type="CPU", device_index=0).to_string()
        made: list[Buffer] = []
        alive = collections.defaultdict(list)
        for record in allocator.allocation_records:
            time, size = record.alloc_micros - start, record.alloc_bytes
            if size > 0:
                made.append(Buffer(execution.node, SCRATCH, size, time, math.inf, device))
                alive[size].append(made[-1])
            elif alive[-size]:
                alive[-size].pop().released = time
        for buffer in sorted(made, key=lambda each: -each.released):
            if ports[buffer.bytes]:
                buffer.output = ports[buffer.bytes].pop(0)
        yield from made
