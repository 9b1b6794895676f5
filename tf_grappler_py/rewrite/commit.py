"""The one step that applies a proposal or refuses it. The safety that all rules need lives here."""

from __future__ import annotations

from collections.abc import Mapping

from tf_grappler_py.analysis.failures import may_raise
from tf_grappler_py.analysis.sensitivity import is_soon_a_divisor
from tf_grappler_py.analysis.verify import verify_node
from tf_grappler_py.ir import Node, Value, make_attrs
from tf_grappler_py.ir.families import GRADIENT_BARRIERS, PRODUCTS
from tf_grappler_py.ir.ops import ARG, FEED, PLACEHOLDERS, READS
from tf_grappler_py.ir.shape import contradict, refine
from tf_grappler_py.ir.traversal import depends_on
from tf_grappler_py.rewrite.builder import Builder
from tf_grappler_py.rewrite.erase import erase_unused, is_erasable
from tf_grappler_py.rewrite.needs import Needs
from tf_grappler_py.rewrite.rule import Replacement

_MAX_BYPASSED = 512  # Beyond the root's own inputs. A longer walk means that a rule forgot `b.drop`.
_MAX_LOOKED_PAST = 64
_CANNOT_FAIL = PLACEHOLDERS - {"PlaceholderWithDefault"} | {ARG, FEED, "Const", "VarHandleOp"}


def commit(root: Node, replacement: Replacement, b: Builder, needs: Needs) -> list[Node] | None:
    """Apply a rule's replacement for `root`. Return the new nodes in order, or None if it is refused."""
    proposal = _Proposal(root, _as_mapping(root, replacement), b, needs)
    return proposal.apply() if proposal.is_safe() else None


def _as_mapping(root: Node, replacement: Replacement) -> dict[Value, Value]:
    if isinstance(replacement, Value):
        return {root.output: replacement}
    if not isinstance(replacement, Mapping | list | tuple):
        raise TypeError(f"a rule must return a value, such as `node.inputs[0]` or `b.op(...)`, not {replacement!r}")
    pairs = replacement.items() if isinstance(replacement, Mapping) else zip(root.outputs, replacement or ())
    return {old: new for old, new in pairs if new is not None}


class _Proposal:
    def __init__(self, root: Node, mapping: dict[Value, Value], b: Builder, needs: Needs) -> None:
        self.root, self.b, self.graph, self.needs = root, b, b.graph, needs
        self.mapping = {old: new for old, new in mapping.items() if old is not new}
        self.old = dict.fromkeys([value.node for value in self.mapping])
        self.new: list[Node] = []  # Each after its inputs.
        self.leaves: dict[Value, None] = {}  # Values of the graph that the replacement reads.
        self.bypassed: dict[Node, None] = {}  # The old nodes, and those between them and the leaves.
        self.dropped: dict[Value, None] = {}  # Values that those read and the replacement does not.
        self.unread: set[Node] = set()  # Those, and the harmless nodes that only they needed.
        self.controls: dict[Node, None] = {}  # What the replacement has to wait for.
        self.awaited: list[Value] = []  # Dropped values that it has to wait for too.
        self._find_new_nodes()

    def _find_new_nodes(self) -> None:
        seen: dict[Node, bool] = {}
        stack = list(self.mapping.values())
        while stack:
            value = stack[-1]
            node = value.node
            if node.attached:
                self.leaves[stack.pop()] = None
            elif node not in seen:
                seen[node] = False
                stack += reversed(node.inputs)
            elif not seen[stack.pop().node]:
                seen[node] = True
                self.new.append(node)

    def is_safe(self) -> bool:
        return (
            self._has_the_same_outputs()
            and self._has_kernels()
            and self._find_bypassed()
            and self.b.context.target.keeps_work_in_place(self.bypassed, self.new)
            and self._keeps_errors()
            and self._keeps_signs_of_zero()
            and self._can_join_siblings()
        )

    def _has_the_same_outputs(self) -> bool:
        for old, new in self.mapping.items():
            if old.dtype != new.dtype:
                raise TypeError(f"{old.name} is {old.dtype.name}, but its replacement is {new.dtype.name}")
            if contradict(old.shape, new.shape) or old in self.leaves:
                return False
        for node in self.old:
            if node.sealed or not (node.attrs.pure or node.op in READS) or node.device != self.root.device:
                return False
            if node.pinned and not all(value in self.mapping for value in node.outputs):
                return False
            if node.pinned and node.op in ("Identity", "IdentityN") and (not self.new or len(node.outputs) > 1):
                return False  # It would come back, to keep its name.
            if not node.pinned and not any(value.uses for value in node.outputs if value in self.mapping):
                return False
        return bool(self.mapping)

    def _has_kernels(self) -> bool:
        target = self.b.context.target
        device_type = target.device_type(self.root)
        for node in self.new:
            if node.op != "Const":
                verify_node(node)
                if not target.can_run(node.attrs, device_type):
                    return False
        return True

    def _find_bypassed(self) -> bool:
        self.bypassed = bypassed = dict(self.old)
        leaves, declared, device = self.leaves, set(self.b.dropped), self.root.device
        limit = _MAX_BYPASSED + len(self.new) + 4 * sum([len(node.inputs) for node in self.old])
        stack = list(bypassed)
        while stack:
            node = stack.pop()
            self.controls.update(node.controls)
            if self.b.context.keeps_gradients and _shapes_gradients(node) and node.inputs[0].const is None:
                return False
            for value in node.inputs:
                before = value.node
                if value in leaves or before in bypassed:
                    continue
                if before.op == "Const" and not before.sealed:
                    self.controls.update(before.controls)
                elif value in declared or not before.attrs.pure:
                    self.dropped[value] = None
                elif before.sealed or before.device not in ("", device) or len(bypassed) > limit:
                    return False
                else:
                    bypassed[before] = None
                    stack.append(before)
        self.controls = {node: None for node in self.controls if node not in bypassed}
        self.unread = set(bypassed)
        self.awaited = [value for value in self.dropped if value.node.guarded or self._would_lose_error(value)]
        if self.graph.has_frames and len(self.mapping) > 1:  # Each result was dead if any operand was.
            self.awaited += [leaf for leaf in leaves if leaf.node.guarded]
        return True

    def _would_lose_error(self, value: Value) -> bool:
        """Whether a dropped value was the only reason to run something that matters."""
        # Waiting for nothing would still mark all that follows as guarded, so harmless nodes are looked past.
        stack, read = [value.node], {leaf.node for leaf in self.leaves}
        for _ in range(_MAX_LOOKED_PAST):
            node = stack.pop()
            if not (node.op in _CANNOT_FAIL or node in read or self.needs.still_runs(node, self.old, self.unread)):
                if not is_erasable(node) or may_raise(node):
                    return True
                self.unread.add(node)
                stack += node.predecessors()
            if not stack:
                return False
        return True  # `erase_unused` then finds what matters, if anything.

    def _keeps_errors(self) -> bool:
        covered = self.b.covered
        risky = [node for node in self.bypassed if may_raise(node) and node not in covered]
        if any(node not in self.old for node in risky):
            return False
        return not risky or any(map(may_raise, self.new))

    def _keeps_signs_of_zero(self) -> bool:
        """Whether a sum of products comes out as -0 or as 0 depends on its kernel, and on the operands' layout."""
        if self.b.fast_math or not any(node.op in PRODUCTS for node in self.bypassed):
            return True
        across = self.b.context.divides_across_calls
        return all(new.const is not None or not is_soon_a_divisor(old, across) for old, new in self.mapping.items())

    def _can_join_siblings(self) -> bool:
        """Nodes that are replaced together must run together, and none may come after another."""
        if len(self.old) > 1:
            if self.graph.has_frames and any(node.guarded for node in self.old):
                return False
            # A session may fetch one of them alone, without feeding what the others read.
            varying = [leaf for leaf in self.leaves if leaf.const is None]
            if (self.controls or self.awaited or len(varying) > 1) and not self.needs.has_one_entry:
                return False
        first = min([node.position for node in self.old])
        sources = [*(value.node for value in (*self.leaves, *self.awaited)), *self.controls]
        late = [node for node in sources if node.position >= first]
        return not late or not depends_on(late, self.old)

    def apply(self) -> list[Node]:
        graph = self.graph
        self.controls.update(dict.fromkeys([graph.anchor(value, self.old) for value in self.awaited]))
        heirs = {node: self._heir(node) for node in self.old}
        self._attach()
        self.needs.inherit(self.new, self.old)
        for node, heir in heirs.items():
            self._hand_over(node, heir)
        erase_unused(graph, [*self.controls, *self.new, *self.old], self.bypassed)
        for node, heir in heirs.items():
            if heir and heir.attached and not heir.pinned and not node.attached:
                graph.take_name(heir, node)
        return self.new

    def _heir(self, node: Node) -> Node | None:
        """The new node that takes the name of `node`. One is made if a name or controls need a bearer."""
        olds = [value for value in node.outputs if value in self.mapping]
        news = [self.mapping[value] for value in olds]
        heir = news[0].node
        is_alone = len(self.old) == 1 or sum(value.node is heir for value in self.mapping.values()) == len(news)
        if not heir.attached and heir.outputs == news and is_alone:
            return heir
        if node.pinned:
            op = "Identity" if len(news) == 1 else "IdentityN"
            heir = Node("", make_attrs(op, [value.dtype for value in news]), news, node.device)
            self.mapping.update(zip(olds, heir.outputs))
            self.new.append(heir)
            return heir
        for old, new in zip(olds, news):
            if self.controls and new.node.attached and old.uses:
                self.new.append(Node("", make_attrs("Identity", [new.dtype]), [new], node.device))
                self.mapping[old] = self.new[-1].output
        return None

    def _attach(self) -> None:
        graph, root = self.graph, self.root
        results = {value.node for value in self.mapping.values()}
        # A constant runs in the outermost frame, and on every branch, unless it waits for something.
        in_frame = graph.has_frames and root.guarded
        pivots = self.controls
        if in_frame and not pivots and any(not node.inputs for node in self.new):
            pivots = {graph.anchor(leaf, self.old): None for leaf in self.leaves if leaf.node.guarded}
        waiting: set[Node] = set()
        scope = root.name if len(root.name) < 200 else root.name[:100]
        for node in self.new:
            if node.inputs or not (in_frame or node in results):
                follows_new = any(value.node in waiting for value in node.inputs)
                node.controls = dict(self.controls) if node.inputs and not follows_new else {}
            else:
                node.controls = dict(pivots)
            if node.inputs or node.controls:
                waiting.add(node)
            if "_class" in root.attrs:
                node.attrs = node.attrs.changed(_class=root.attrs["_class"])
            node.name = f"{scope}/{node.op.lstrip('_')}"
            node.position = max([before.position for before in node.predecessors()], default=0)
            node.inferred &= not node.controls
            graph.attach(node)

    def _hand_over(self, node: Node, heir: Node | None) -> None:
        graph = self.graph
        for old in node.outputs:
            if new := self.mapping.get(old):
                is_late = any(user.position < new.node.position for user in old.uses)
                if new.node in self.new:
                    new.shape = refine(old.shape, new.shape)
                graph.replace_uses(old, new)
                if is_late:
                    graph.order()
        if node.pinned:
            assert heir is not None
            graph.take_name(heir, node)
        if node.followers and not node.has_consumers:
            news = [graph.anchor(self.mapping[value], self.old) for value in node.outputs if value in self.mapping]
            graph.move_followers(node, news)
            if any(follower.position < new.position for new in news for follower in new.followers):
                graph.order()


def _shapes_gradients(node: Node) -> bool:
    return node.op in GRADIENT_BARRIERS or "_gradient_op_type" in node.attrs
