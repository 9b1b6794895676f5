"""The graph: one form for main graphs and function bodies, edited through logged operations."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tf_grappler_py.ir.attrs import Attrs, constant_attrs, make_attrs
from tf_grappler_py.ir.node import Node, Value
from tf_grappler_py.ir.ops import ARG, DONE, FRAME_OPS, RESULT
from tf_grappler_py.ir.tensor import Tensor
from tf_grappler_py.ir.traversal import topological_order


class Graph:
    """Nodes by name. A function body also has `args`, `results` and `done`."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.nodes: dict[str, Node] = {}
        self.args: list[Node] = []
        self.results: list[Node] = []
        self.done: Node | None = None
        self.has_frames = False  # It has held Switch, Merge or the like, so a tensor may be dead.
        self.clock = 0  # Counts edits.
        self.inferred_at = -1  # The clock when every node was last inferred.
        self._log: list[tuple[Any, ...]] | None = None
        self._order: list[Node] | None = None
        self._order_has_gaps = False
        self._suffixes: dict[str, int] = {}

    def __len__(self) -> int:
        return len(self.nodes)

    def __iter__(self) -> Iterator[Node]:
        """The nodes in no particular order. The graph may be edited meanwhile."""
        return (node for node in list(self.nodes.values()) if node.attached)

    def find(self, ops: Iterable[str]) -> list[Node]:
        wanted = frozenset(ops)
        return [node for node in self.nodes.values() if node.op in wanted]

    def order(self) -> list[Node]:
        """The nodes, each after its inputs (a loop's back edge aside). Do not change the list."""
        if self._order is None:
            self._order = topological_order(self.nodes.values())
        elif self._order_has_gaps:
            self._order = [node for node in self._order if node.attached]
        self._order_has_gaps = False
        return self._order

    def sort(self) -> list[Node]:
        """The order, worked out anew, so that each node's position is its index."""
        self._order = None
        return self.order()

    def unique_name(self, wanted: str) -> str:
        name = wanted
        while name in self.nodes:
            self._suffixes[wanted] = suffix = self._suffixes.get(wanted, 0) + 1
            name = f"{wanted}_{suffix}"
        return name

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Undo every edit made in the block if it raises. That costs what was changed, and no copy."""
        outer, log = self._log, []  # type: list[tuple[Any, ...]] | None, list[tuple[Any, ...]]
        self._log = log
        try:
            yield
        except BaseException:
            self._log = None
            for undo, *arguments in reversed(log):
                undo(*arguments)
            self.nodes = {node.name: node for node in sorted(self.nodes.values(), key=lambda n: n.serial)}
            self._order = None
            self.forget_shapes()
            raise
        else:
            if outer is not None:
                outer += log
        finally:
            self._log = outer

    def count_edges(self) -> int:
        return sum([len(node.inputs) + len(node.controls) for node in self.nodes.values()])

    def forget_shapes(self) -> None:
        """Call this after changing in place what a value holds, as inference only ever adds knowledge."""
        self.inferred_at = -1
        for node in self.nodes.values():
            node.inferred = node.guarded = False
            for value in node.outputs:
                value.shape = value.items = value.handle = value.bounds = None

    def touch(self, node: Node) -> None:
        """Have rules look at a node again, though the graph is as it was."""
        node.stamp = self.clock

    def _edited(self, node: Node, undo: Callable[..., object], *arguments: Any) -> None:
        self.clock = node.stamp = self.clock + 1
        if self._log is not None:
            self._log.append((undo, node, *arguments))

    # Adding and removing nodes

    def attach(self, node: Node) -> Node:
        """Add a detached node, under another name if its own is taken."""
        if node.name in self.nodes:
            node.name = self.unique_name(node.name)
        self.nodes[node.name] = node
        node.attached = True
        self._link_inputs(node)
        for control in node.controls:
            control.followers[node] = None
        self._edited(node, self.remove)
        node.serial = node.serial or self.clock
        self._order = None
        if node.op in FRAME_OPS:
            self.has_frames = True
        return node

    def add(
        self,
        name: str,
        attrs: Attrs,
        inputs: Iterable[Value] = (),
        controls: Iterable[Node] = (),
        device: str = "",
    ) -> Node:
        node = Node(name, attrs, inputs, device)
        node.controls = dict.fromkeys(controls)
        return self.attach(node)

    def add_op(
        self,
        name: str,
        op: str,
        *inputs: Value,
        controls: Iterable[Node] = (),
        device: str = "",
        **attrs: Any,
    ) -> Node:
        """Add a node whose type attributes follow from its inputs."""
        return self.add(name, make_attrs(op, [v.dtype for v in inputs], **attrs), inputs, controls, device)

    def add_constant(self, name: str, tensor: Tensor, controls: Iterable[Node] = (), device: str = "") -> Value:
        return self.add(name, constant_attrs(tensor), (), controls, device).output

    def remove(self, node: Node) -> None:
        """Remove a node. Whatever still uses it must be removed or rewired too."""
        del self.nodes[node.name]
        node.attached = False
        self._edited(node, self.attach)
        self._unlink_inputs(node)
        for control in node.controls:
            del control.followers[node]
            control.stamp = self.clock
        self._order_has_gaps = True

    def _link_inputs(self, node: Node) -> None:
        for index, value in enumerate(node.inputs):
            uses = value.uses
            uses[node] = (*uses[node], index) if node in uses else (index,)

    def _unlink_inputs(self, node: Node) -> None:
        for value in node.inputs:
            value.uses.pop(node, None)
            value.node.stamp = self.clock

    # Editing edges

    def set_inputs(self, node: Node, inputs: Iterable[Value]) -> None:
        self._edited(node, self.set_inputs, tuple(node.inputs))
        self._unlink_inputs(node)
        node.inputs = list(inputs)
        self._link_inputs(node)
        node.inferred = False
        self._order = None

    def set_input(self, node: Node, index: int, value: Value) -> None:
        old = node.inputs[index]
        self._edited(node, self.set_input, index, old)
        indices = old.uses.pop(node)
        if len(indices) > 1:
            old.uses[node] = tuple([i for i in indices if i != index])
        old.node.stamp = self.clock
        node.inputs[index] = value
        uses = value.uses
        uses[node] = (*uses[node], index) if node in uses else (index,)
        if value.facts != old.facts or value.const or value.node.guarded > node.guarded:
            node.inferred = False
        if value.node.position >= node.position:
            self._order = None

    def replace_uses(self, old: Value, new: Value) -> None:
        """Make every consumer of `old` read `new`, except the producer of `new` itself."""
        for consumer, indices in list(old.uses.items()):
            if consumer is not new.node:
                for index in indices:
                    self.set_input(consumer, index, new)

    def add_control(self, node: Node, control: Node) -> None:
        if control not in node.controls and control is not node:
            node.controls[control] = control.followers[node] = None
            self._edited(node, self.remove_control, control)
            node.inferred &= node.guarded
            if control.position >= node.position:
                self._order = None

    def remove_control(self, node: Node, control: Node) -> None:
        del node.controls[control], control.followers[node]
        self._edited(node, self.add_control, control)
        control.stamp = self.clock

    def add_controls(self, node: Node, controls: Iterable[Node]) -> None:
        for control in controls:
            self.add_control(node, control)

    def move_followers(self, old: Node, new: Sequence[Node]) -> None:
        """Make whatever waits for `old` wait for all of `new` instead."""
        for follower in list(old.followers):
            self.remove_control(follower, old)
            self.add_controls(follower, new)

    def anchor(self, value: Value, avoid: Container[Node] = ()) -> Node:
        """A node to wait for `value` on."""
        if not value.node.needs_anchor:
            return value.node
        for user in value.uses:
            if user.op == "Identity" and not user.controls and not user.pinned and user not in avoid:
                return user
        node = self.add_op(f"{value.node.name}/branch_{value.port}", "Identity", value, device=value.node.device)
        node.position = value.node.position
        return node

    # Editing nodes

    def set_attrs(self, node: Node, attrs: Attrs) -> None:
        """Change a node's op or attributes in place. Its output values stay, and take the new types."""
        self._edited(node, self._restore_attrs, node.attrs, node.outputs)
        outputs = node.outputs
        if attrs.info and len(attrs.dtypes) != len(outputs):
            extra = range(len(outputs), len(attrs.dtypes))
            outputs = outputs[: len(attrs.dtypes)] + [Value(node, port, None) for port in extra]
        self._restore_attrs(node, attrs, outputs)

    def _restore_attrs(self, node: Node, attrs: Attrs, outputs: list[Value]) -> None:
        node.op, node.attrs, node.outputs, node.inferred = attrs.op, attrs, outputs, False
        self.has_frames |= attrs.op in FRAME_OPS
        for value, dtype in zip(outputs, attrs.dtypes):
            value.dtype = dtype
            value.const = attrs["value"] if attrs.op == "Const" else None

    def set_device(self, node: Node, device: str) -> None:
        self._edited(node, self.set_device, node.device)
        node.device = device

    def take_name(self, node: Node, previous: Node) -> None:
        """Hand the name of `previous`, and its duty to survive, over to `node`."""
        name, pinned = previous.name, previous.pinned
        if previous.attached:
            self.rename(previous, f"{name}/replaced")
            self.set_pinned(previous, False)
        self.rename(node, name)
        if pinned:
            self.set_pinned(node, True)

    def set_pinned(self, node: Node, pinned: bool) -> None:
        self._edited(node, self.set_pinned, node.pinned)
        node.pinned = pinned

    def rename(self, node: Node, name: str) -> None:
        self._edited(node, self.rename, node.name)
        del self.nodes[node.name]
        node.name = self.unique_name(name)
        self.nodes[node.name] = node

    # The signature of a function body. Change it only on a body that no caller has yet.

    def add_arg(self, name: str, dtype: Any, **attrs: Any) -> Value:
        node = self.add(name, make_attrs(ARG, T=dtype, **attrs))
        node.pinned = True
        self.args.append(node)
        return node.output

    def add_result(self, value: Value, name: str = "result", **attrs: Any) -> Node:
        node = self.add(f"{name}_RetVal", make_attrs(RESULT, T=value.dtype.base_dtype, **attrs), [value])
        node.pinned = True
        self.results.append(node)
        return node

    def add_done(self, controls: Iterable[Node] = ()) -> Node:
        self.done = self.add("control_outputs", make_attrs(DONE), (), controls)
        self.done.pinned = True
        return self.done

    # Copying

    def copy(self, name: str | None = None) -> Graph:
        """An independent graph with the same nodes. Attributes and tensors are shared."""
        graph = Graph(name or self.name)
        twins = graph.paste(self.order(), {})
        for node, twin in twins.items():
            twin.pinned = node.pinned
        graph.args = [twins[node] for node in self.args]
        graph.results = [twins[node] for node in self.results]
        graph.done = self.done and twins[self.done]
        return graph

    def paste(self, nodes: Iterable[Node], bound: dict[Value, Value], prefix: str = "") -> dict[Node, Node]:
        """Copy `nodes`, given in order, from any graph into this one, and return each one's copy.

        `bound` maps their outside inputs to values here, and gains their outputs. Outside controls are left out.
        """
        twins: dict[Node, Node] = {}
        back_edges = []
        for node in nodes:
            inputs = [bound.get(value) for value in node.inputs]
            if None in inputs:
                back_edges.append(node)
                inputs = []
            twin = twins[node] = Node(prefix + node.name, node.attrs, inputs, node.device)  # type: ignore[arg-type]
            twin.sealed = node.sealed
            twin.outputs += [Value(twin, v.port, v.dtype) for v in node.outputs[len(twin.outputs) :]]
            if node.controls:
                twin.controls = {twins[control]: None for control in node.controls if control in twins}
            self.attach(twin)
            bound.update(zip(node.outputs, twin.outputs))
        for node in back_edges:
            self.set_inputs(twins[node], [bound[value] for value in node.inputs])
        return twins
