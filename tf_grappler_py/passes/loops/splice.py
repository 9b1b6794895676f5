"""Puts an edited loop back into its graph, in the order of effects that the old one had."""

from __future__ import annotations

from collections.abc import Iterable

import tensorflow as tf

from tf_grappler_py.analysis.effects import is_written
from tf_grappler_py.ir import Node, StaticShape, Value, make_attrs
from tf_grappler_py.ir.ops import ARG, LOWER
from tf_grappler_py.ir.shape import refine
from tf_grappler_py.passes.loops.loop import Loop, detached_nodes, resolve

# The loop may do without these, so it waits for what they wait for.
_PACKAGING = frozenset({"Const", "TensorListFromTensor", "TensorListReserve"})
_KEPT_ATTRS = ("parallel_iterations", LOWER, "_class", "_stateful_parallelism")


def splice(loop: Loop) -> Node | None:
    """Replace the old node, and return the new one unless no loop is left."""
    graph, old = loop.graph, loop.node
    is_ordered = _is_ordered(loop)
    waits = _waits(loop, is_ordered or graph.done is None)
    new = _new_while(loop) if loop.variables else None
    stays = _attach(loop, [*(new.outputs[:1] if new else ()), *(node.output for node in loop.awaited)], waits)
    replaced = [value for value in loop.outcomes if value.node.attached and value.node is not old]
    replaced += [value for value in old.outputs if any(not loop.is_replaced(user) for user in value.uses)]
    made = stays + _attach(loop, [loop.outcomes[value] for value in replaced], waits)
    finished = [node for node in made if not node.attrs.pure or node in loop.awaited]
    for value in replaced:
        outcome = resolve(loop.outcomes[value], loop.outcomes)
        after = [*(waits if outcome.node not in made or outcome.const else ()), *(finished if is_ordered else ())]
        _replace(loop, value, outcome, [node for node in after if node is not outcome.node], finished)
    graph.move_followers(old, [*finished, *(() if new else waits)])
    graph.remove(old)
    if new:
        graph.take_name(new, old)
    for node in [value.node for value in old.inputs if value.op in _PACKAGING]:
        if node.attached and node.is_unused and not node.sealed:
            graph.remove(node)
    return new


def _is_ordered(loop: Loop) -> bool:
    """Whether the loop's data edges may be all that puts it between two effects."""
    handles = [value for value in loop.node.inputs if value.dtype is tf.resource]
    return bool(loop.effects) or any(is_written(handle, loop.graph, loop.context.library) for handle in handles)


def _waits(loop: Loop, for_inputs: bool) -> list[Node]:
    """What all that comes out of the loop has to wait for."""
    waits = list(loop.node.controls)
    for value in loop.computed_inputs:
        sources = [value]
        if value.op in _PACKAGING:
            waits += value.node.controls
            sources = value.node.inputs
        waits += [loop.graph.anchor(each) for each in sources if each.node.guarded and for_inputs]
    return list(dict.fromkeys(waits))


def _new_while(loop: Loop) -> Node:
    old, library, variables = loop.node, loop.context.library, loop.variables
    for each in variables:
        if each.current.dtype is tf.resource:
            facts = {"holds": tuple(each.current.handle)} if each.current.handle else {}
        else:
            facts = {"_output_shapes": (StaticShape.of(each.current.shape),)}
        for part, arg in ((loop.body, each.current.node), (loop.cond, each.tested.node)):
            part.set_attrs(arg, arg.attrs.changed(**facts))
    functions = {}
    for name, part in (("body", loop.body), ("cond", loop.cond)):
        part.forget_shapes()  # Its symbols are those of this graph.
        functions[name] = library.add(part, like=library.resolve(old.attrs[name]))
    shapes = tuple(StaticShape.of(each.final.shape) for each in variables)
    kept = {name: old.attrs[name] for name in _KEPT_ATTRS if name in old.attrs}
    attrs = make_attrs(old.op, [each.initial.dtype for each in variables], output_shapes=shapes, **functions, **kept)
    node = Node("", attrs, [each.initial for each in variables], old.device)
    for each, output in zip(variables, node.outputs):
        output.shape, output.items, output.handle = each.final.facts
        loop.outcomes.setdefault(each.final, output)
    node.inferred = True
    return node


def _attach(loop: Loop, values: Iterable[Value], waits: list[Node]) -> list[Node]:
    nodes = detached_nodes(values, loop.outcomes)
    waiting: set[Node] = set()
    for node in nodes:
        assert node.op != ARG, "a variable was removed though its final value is needed"
        node.name = f"{loop.node.name}/{node.op}"
        node.inputs = [resolve(value, loop.outcomes) for value in node.inputs]
        if node.inputs:
            if node.attrs.functions or waiting.isdisjoint(value.node for value in node.inputs):
                node.controls = dict.fromkeys(waits)
            node.guarded |= loop.node.guarded or bool(waits)
            waiting.add(node)
        loop.graph.attach(node)
    return nodes


def _replace(loop: Loop, old: Value, new: Value, after: list[Node], finished: list[Node]) -> None:
    graph, node = loop.graph, old.node
    is_downstream = node is not loop.node
    if is_downstream:
        after = [*after, *(control for control in node.controls if control is not loop.node)]
    if after or node.pinned:
        new = graph.add_op(f"{node.name}/Identity", "Identity", new, controls=after, device=node.device).output
        loop.context.shapes.infer(new.node, graph)
    if old.uses:
        new.shape = refine(old.shape, new.shape)
    graph.replace_uses(old, new)
    if is_downstream:
        graph.move_followers(node, [new.node, *finished])
        if node.pinned:
            graph.take_name(new.node, node)
        graph.remove(node)
