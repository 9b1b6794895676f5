"""Stores once the weights that several functions hold."""

from __future__ import annotations

from collections.abc import Hashable, Iterable

from tf_grappler_py.ir import Graph, Library, Node, StaticShape, make_attrs

_MIN_BYTES = 1024


def share_constants(library: Library, roots: Iterable[str]) -> None:
    """Move them to a function that all their holders call. A loader inlines it, and sees constants again."""
    functions = [function for function in library.reachable(roots) if function.is_changed]
    bodies = [function.body for function in functions if function.body and not function.body.has_frames]
    holders: dict[Hashable, dict[Graph, Node]] = {}
    for body in bodies if len(bodies) > 1 else ():
        for node in body.find(["Const"]):
            tensor = node.attrs["value"]
            if not node.pinned and tensor.size > 1 and tensor.nbytes >= _MIN_BYTES and tensor.fill is None:
                holders.setdefault(tensor.fingerprint, {})[body] = node
    groups: dict[tuple[Graph, ...], list[dict[Graph, Node]]] = {}
    for copies in holders.values():
        if len(copies) > 1:
            groups.setdefault(tuple(copies), []).append(copies)
    for group, constants in groups.items():
        tensors = [copies[group[0]].attrs["value"] for copies in constants]
        store = Graph("weights")
        for index, tensor in enumerate(tensors):
            store.add_result(store.add_constant(f"weight_{index}", tensor), f"output_{index}")
        store.add_done()
        attrs = make_attrs(
            "PartitionedCall",
            f=library.add(store),
            Tin=(),
            Tout=tuple(tensor.dtype for tensor in tensors),
            _output_shapes=tuple(StaticShape(tensor.shape) for tensor in tensors),
        )
        for body in group:
            for copies, value in zip(constants, body.add("weights", attrs).outputs):
                body.set_inputs(copies[body], [value])
                body.set_attrs(copies[body], make_attrs("Identity", T=value.dtype))
