"""What is done when a simulated run nearly fills a device: summing early, and parking tensors on the host."""

from __future__ import annotations

import tensorflow as tf

from tf_grappler_py.analysis.memory import SWAP_TO_HOST, Buffer, Simulation, Usage, placer, swapped_inputs
from tf_grappler_py.analysis.target import Device, has_kernel
from tf_grappler_py.ir import Graph, Node, Value, make_attrs
from tf_grappler_py.passes.declare import Step
from tf_grappler_py.passes.memory.timeline import Timeline
from tf_grappler_py.rewrite import Context

_MAX_ROUNDS = 25
_NEARLY_FULL = 0.8
_MIN_SWAPPED_BYTES = 1024
_LEAD = 2  # A tensor starts back this many edges before its reader, so that the copy overlaps with work.


def crowded_devices(graph: Graph, context: Context, share: float) -> list[tuple[Device, Usage, Simulation]]:
    """Those whose simulated peak is above this share of their memory."""
    limited = [device for device in context.target.devices if device.memory_bytes]
    if not limited:
        return []
    simulation = Simulation(graph, context.shapes, placer(context.target))
    peaks = [(device, simulation.usage(device.name), simulation) for device in limited]
    return [each for each in peaks if each[1].peak_bytes > share * each[0].memory_bytes]


def relieve_pressure(graph: Graph, context: Context, sums: bool, swaps: bool) -> None:
    if not context.item or context.item.fetches:
        for _ in range(_MAX_ROUNDS):
            context.check_deadline()
            if not ((sums and _sum_early(graph, context)) or (swaps and _swap_to_fit(graph, context))):
                return


def _sum_early(graph: Graph, context: Context) -> bool:
    sums = [node for node in graph.find(["AddN"]) if len(node.inputs) > 2 and not node.sealed]
    clock = graph.clock
    for _, usage, simulation in crowded_devices(graph, context, _NEARLY_FULL) if sums else ():
        live = {each for each in usage.live if not each.resident}
        for node in sums:
            if node.attached and any(simulation.buffer_of.get(value) in live for value in node.inputs):
                terms = sorted(node.inputs, key=lambda value: simulation.step.get(value.node, len(simulation.step)))
                sum_as_ready.apply(node, graph, context, node, terms, graph, context)
    return graph.clock != clock


@Step
def sum_as_ready(node: Node, terms: list[Value], graph: Graph, context: Context) -> bool:
    """Adds each term of an `AddN` to a running total once it is there, so that all need not be alive together."""
    attrs = make_attrs("AddV2", [node.output.dtype] * 2)
    if terms[0].shape is None or any(term.shape != terms[0].shape for term in terms):
        return False  # AddV2 would broadcast where AddN fails.
    if not has_kernel(attrs, context.target.device_type(node)):
        return False
    total = terms[0]
    # Left to itself, the executor may put off every addition. A term can wait only if all are run together.
    runs_whole = graph.done is not None or (context.item is not None and len(context.item.fetches) == 1)
    paces = runs_whole and not graph.has_frames and not node.controls
    for index, term in enumerate(terms[1:-1], start=1):
        total = graph.add(f"{node.name}/partial", attrs, [total, term], node.controls, node.device).output
        for later in terms[index + 2 : index + 3] if paces else ():
            if later.node is not term.node and later.node.attrs.pure and later.node.inputs:
                graph.add_control(later.node, total.node)
    graph.set_inputs(node, [total, terms[-1]])
    graph.set_attrs(node, attrs)
    return True


def swap_marked_inputs(graph: Graph, context: Context) -> None:
    marked = [node for node in graph.nodes.values() if SWAP_TO_HOST in node.attrs]
    if not marked:
        return
    timeline, device_of = Timeline(graph), placer(context.target)
    for node in marked:
        if context.target.device_type(node) == "GPU":
            for value in dict.fromkeys(node.inputs[index] for index in swapped_inputs(node)):
                if trigger := _trigger(value, [node], timeline.depth[value.node], timeline):
                    swap_to_host.apply(node, graph, context, value, [node], trigger, device_of(node), graph)
            graph.set_attrs(node, node.attrs.changed(without=[SWAP_TO_HOST]))


def _swap_to_fit(graph: Graph, context: Context) -> bool:
    """Swap out the largest tensors that lie idle at the peak."""
    crowded = [each for each in crowded_devices(graph, context, 1.0) if each[0].type == "GPU"]
    if not crowded:
        return False
    (device, usage, simulation), timeline, clock = crowded[0], Timeline(graph), graph.clock
    peak = timeline.depth[simulation.order[int(max(each.allocated for each in usage.live))]]
    views: dict[Buffer, list[Value]] = {each: [] for each in usage.live}
    for value, buffer in simulation.buffer_of.items():
        if buffer in views and timeline.depth[value.node] <= peak:
            views[buffer].append(value)
    excess = usage.peak_bytes - device.memory_bytes
    for buffer, values in views.items():
        if excess <= 0 or buffer.bytes < _MIN_SWAPPED_BYTES:
            break
        readers = {value: [user for user in value.uses if timeline.depth.get(user, 0) >= peak] for value in values}
        plans = [(value, users, _trigger(value, users, peak, timeline)) for value, users in readers.items() if users]
        if plans and buffer.released <= len(simulation.order) and all(trigger for *_, trigger in plans):
            for value, users, trigger in plans:
                swap_to_host.apply(value.node, graph, context, value, users, trigger, device.name, graph)
            excess -= buffer.bytes
    return graph.clock != clock


def _trigger(value: Value, users: list[Node], after: int, timeline: Timeline) -> Node | None:
    """What a swapped value waits for to come back. None if it cannot be swapped."""
    dtype = value.dtype
    if dtype is None or dtype._is_ref_dtype or dtype in (tf.resource, tf.variant) or value.node.sealed:
        return None
    if not all(map(timeline.always_runs, [value.node, *users])):
        return None
    return timeline.trigger(min(users, key=timeline.depth.__getitem__), after, _LEAD)


@Step
def swap_to_host(value: Value, users: list[Node], trigger: Node, gpu: str, graph: Graph) -> bool:
    """Parks a GPU tensor in host memory until shortly before it is read again."""
    host = tf.DeviceSpec.from_string(gpu).replace(device_type="CPU", device_index=0).to_string()
    name = value.node.name
    parked = graph.add_op(f"{name}/swap_out", "Identity", value, device=host)
    # A tensor is sent as soon as it is there, so the waiting has to be done on the host.
    released = graph.add_op(f"{name}/swap_wait", "Identity", parked.output, controls=[trigger], device=host)
    back = graph.add_op(f"{name}/swap_in", "Identity", released.output, device=gpu)
    for user in users:
        for index in value.uses[user]:
            graph.set_input(user, index, back.output)
    return True
