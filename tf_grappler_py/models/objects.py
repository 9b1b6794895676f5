"""The objects that `tf.saved_model.load` rebuilds from a TF2 model."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from typing import Any

from tf_grappler_py.tf_internals import trackable_object_graph_pb2

_LIST = "trackable_list_wrapper"


def signature_functions(objects: Any) -> list[str]:
    """The names of the functions behind the signatures of a SavedObjectGraph."""
    nodes = (objects.nodes[index] for index in _signature_ids(objects))
    return list(dict.fromkeys(name for node in nodes for name in _functions(node)))


def _signature_ids(objects: Any) -> list[int]:
    maps = [objects.nodes[child.node_id] for child in objects.nodes[0].children if child.local_name == "signatures"]
    return [child.node_id for node in maps for child in node.children]


def _functions(node: Any) -> list[str]:
    return list(filter(None, [*node.function.concrete_functions, node.bare_concrete_function.concrete_function_name]))


class Objects:
    """A SavedObjectGraph, matched with the object graph of its checkpoint."""

    def __init__(self, objects: Any, stored: Any) -> None:
        self._objects = objects
        self._nodes = objects.nodes
        self._stored = _match(objects, stored)

    def _keys(self, index: int) -> list[str]:
        return [each.checkpoint_key for each in self._stored[index].attributes] if index in self._stored else []

    def _of_kind(self, *kinds: str) -> list[int]:
        return [index for index, node in enumerate(self._nodes) if node.WhichOneof("kind") in kinds]

    def held_keys(self) -> set[str]:
        """The checkpoint keys of the variables that tables and other resources need."""
        return {key for index in self._with_needs(self._of_kind("resource")) for key in self._keys(index)}

    def _with_needs(self, roots: Iterable[int]) -> set[int]:
        """The objects without which `roots` cannot be loaded."""
        found = set(roots)
        stack = list(found)
        while stack:
            for index in set(self._needs(self._nodes[stack.pop()])) - found:
                found.add(index)
                stack.append(index)
        return found

    def _needs(self, node: Any) -> Iterator[int]:
        yield from (each.node_id for each in node.dependencies)
        if not node.HasField("user_object"):
            yield from (each.node_id for each in node.children)
        for saveable in node.saveable_objects.values():
            yield from (saveable.save_function, saveable.restore_function)
        for name in _functions(node):
            yield from self._objects.concrete_functions[name].bound_inputs

    def trainable_keys(self) -> set[str]:
        trainable = (index for index, node in enumerate(self._nodes) if node.variable.trainable)
        return {key for index in trainable for key in self._keys(index)}

    def captured_constants(self, function: str) -> list[int]:
        """The places, as `unbind` counts them, at which a function captures constants."""
        bound = self._objects.concrete_functions[function].bound_inputs
        return [place for place, index in enumerate(bound, -len(bound)) if self._nodes[index].HasField("constant")]

    def unbind(self, function: str, places: Collection[int]) -> None:
        """Take captures from a function. `places` count back from its last argument, which is -1."""
        bound = self._objects.concrete_functions[function].bound_inputs
        bound[:] = [index for place, index in enumerate(bound, -len(bound)) if place not in places]

    def keep_for_serving(self, live_keys: Collection[str]) -> bytes:
        """Keep the signatures, resources, assets and live variables, and return the checkpoint's new object graph."""
        nodes = self._nodes
        state = [index for index in self._of_kind("variable") if any(key in live_keys for key in self._keys(index))]
        state += [*self._of_kind("resource", "asset"), *_signature_ids(self._objects)]
        lists = [each.node_id for each in nodes[0].children if each.local_name.endswith(("variables", "signatures"))]
        lists = [index for index in lists if nodes[index].HasField("user_object")]
        kept = self._with_needs([0, *lists, *self._with_owners(state)])
        numbers = {index: number for number, index in enumerate(sorted(kept))}
        for index in kept:
            self._keep_children(nodes[index], kept)
        owned = {each.node_id for index in kept for each in nodes[index].children}
        for index in sorted(kept.intersection(self._of_kind("variable")) - owned):  # An optimizer's slot.
            nodes[0].children.add(node_id=index, local_name=f"_variable_{numbers[index]}")
        stored = trackable_object_graph_pb2.TrackableObjectGraph()
        for index in numbers:
            _renumber(nodes[index], numbers)
            twin = stored.nodes.add()
            if index in self._stored:
                twin.CopyFrom(self._stored[index])
            del twin.children[:], twin.slot_variables[:]
            twin.children.extend(nodes[index].children)
        for index in sorted(set(range(len(nodes))) - kept, reverse=True):
            del nodes[index]
        functions = self._objects.concrete_functions
        for name in set(functions) - {name for node in nodes for name in _functions(node)}:
            del functions[name]
        for function in functions.values():
            function.bound_inputs[:] = [numbers[index] for index in function.bound_inputs]
        return stored.SerializeToString(deterministic=True)

    def _with_owners(self, roots: Iterable[int]) -> set[int]:
        owners: dict[int, list[int]] = {}
        for index, node in enumerate(self._nodes):
            for child in node.children:
                owners.setdefault(child.node_id, []).append(index)
        found = set(roots)
        stack = list(found)
        while stack:
            new = set(owners.get(stack.pop(), ())) - found
            found |= new
            stack += new
        return found

    def _keep_children(self, node: Any, kept: Collection[int]) -> None:
        is_variable_list = node.user_object.identifier == _LIST and all(
            self._nodes[child.node_id].HasField("variable") for child in node.children
        )
        children = [(child.local_name, child.node_id) for child in node.children if child.node_id in kept]
        del node.children[:], node.slot_variables[:]
        for place, (name, index) in enumerate(children):  # The loader would fill the gaps in a list with None.
            node.children.add(local_name=str(place) if is_variable_list else name, node_id=index)


def _renumber(node: Any, numbers: dict[int, int]) -> None:
    for reference in (*node.children, *node.dependencies):
        reference.node_id = numbers[reference.node_id]
    for saveable in node.saveable_objects.values():
        saveable.save_function = numbers[saveable.save_function]
        saveable.restore_function = numbers[saveable.restore_function]


def _match(objects: Any, stored: Any) -> dict[int, Any]:
    """Each object's twin in the checkpoint, found by its path as the loader does."""
    twins = {0: 0} if stored.nodes else {}
    order = list(twins)
    for index in order:
        named = {child.local_name: child.node_id for child in stored.nodes[twins[index]].children}
        for child in objects.nodes[index].children:
            if child.node_id not in twins and child.local_name in named:
                twins[child.node_id] = named[child.local_name]
                order.append(child.node_id)
    for index in order:
        slots = stored.nodes[twins[index]].slot_variables
        by_owner = {(slot.original_variable_node_id, slot.slot_name): slot.slot_variable_node_id for slot in slots}
        for slot in objects.nodes[index].slot_variables:
            if (twin := by_owner.get((twins.get(slot.original_variable_node_id), slot.slot_name))) is not None:
                twins[slot.slot_variable_node_id] = twin
    return {index: stored.nodes[twin] for index, twin in twins.items()}
