"""The function library. Bodies are decoded when first needed, and encoded only if they changed."""

from __future__ import annotations

import re
from collections.abc import Callable, Container, Iterable, Iterator
from functools import cached_property
from typing import Any

import xxhash

from tf_grappler_py.errors import InvalidGraphError
from tf_grappler_py.ir.attrs import Attrs, FunctionRef, decode_attr, encode_attr, function_refs
from tf_grappler_py.ir.decode import Decoder
from tf_grappler_py.ir.encode import Relink, encode_body
from tf_grappler_py.ir.graph import Graph
from tf_grappler_py.ir.node import Node
from tf_grappler_py.ir.ops import CALLS, OpInfo
from tf_grappler_py.tf_internals import attr_value_pb2, function_pb2

_CONTENT_SUFFIX = re.compile(r"_opt[0-9a-f]{16}x$")
# Keras pairs a function with its gradient functions by name.
_PARTNER_ATTRS = ("forward_function_name", "backward_function_name")
_TIED_TO_SIGNATURE = (
    "_input_shapes",
    "_implements",
    "api_implements",
    "api_preferred_device",
    *_PARTNER_ATTRS,
)


class Function:
    """A function of the library. A pass may edit its body only while optimizing that very body."""

    def __init__(self, library: Library, name: str, proto: Any = None) -> None:
        self._library = library
        self.name = name
        self.proto = proto  # None for a function that a pass made.
        self.attrs: dict[str, Any] = {k: decode_attr(v) for k, v in sorted(proto.attr.items())} if proto else {}
        self._decoded_at = -1

    @property
    def is_parametrized(self) -> bool:
        return bool(self.proto and self.proto.signature.attr)

    @cached_property
    def body(self) -> Graph | None:
        """None if it cannot be read: it takes attributes from its caller, or has an unregistered op."""
        if self.is_parametrized:
            return None
        try:
            body = self._library.decoder.body(self.proto)
            body.order()
        except InvalidGraphError:
            return None
        self._decoded_at = body.clock
        return body

    @property
    def is_changed(self) -> bool:
        body = vars(self).get("body")
        return body is not None and body.clock != self._decoded_at

    @cached_property
    def info(self) -> OpInfo:
        return OpInfo(self.proto.signature)

    def references(self) -> list[str]:
        """The names that its nodes and attributes mention, which include all its callees."""
        names = [ref.name for value in self.attrs.values() for ref in function_refs(value)]
        names += [self.attrs[key] for key in _PARTNER_ATTRS if key in self.attrs]
        if self.body is not None:
            return names + called_names(self.body.nodes.values())
        for node in self.proto.node_def:
            names.append(node.op)
            for _, value in sorted(node.attr.items()):
                names += [value.func.name, *(ref.name for ref in value.list.func)]
        return names

    def encode(self, name: str, relink: Relink | None = None) -> function_pb2.FunctionDef:
        assert self.body is not None
        proto = function_pb2.FunctionDef()
        proto.signature.name = name
        if self.proto:
            proto.signature.description = self.proto.signature.description
            proto.signature.is_distributed_communication = self.proto.signature.is_distributed_communication
        for key, value in self.attrs.items():
            encode_attr(value, proto.attr[key])
        encode_body(self.body, proto, relink)
        return proto


def original_name(name: str) -> str:
    """That of the function which a pass copied."""
    return re.sub(r"_v[0-9]+x$", "", name)


def called_names(nodes: Iterable[Node]) -> list[str]:
    return [name for node in nodes if node.attrs.functions for name in node.attrs.functions]


class Library:
    """Functions by name. `load` fetches the ones that `proto` lacks, such as from the eager runtime."""

    def __init__(self, proto: Any = None, load: Callable[[str], Any] | None = None) -> None:
        self.proto = proto or function_pb2.FunctionDefLibrary()
        self.decoder = Decoder(lambda op: callee.info if (callee := self.get(op)) else None)
        self.gradients: dict[str, str] = {g.function_name: g.gradient_func for g in self.proto.gradient}
        self.has_custom_gradient = {
            *self.gradients,
            *(g.gradient_func for g in self.proto.registered_gradients),
        }
        self.cache: dict[Any, Any] = {}  # What analyses have learnt about functions.
        self.offered: list[str] = []  # Those of `load` that nothing calls, but that may implement an interface.
        self._load = load
        self._protos = {function.signature.name: function for function in self.proto.function}
        self._functions: dict[str, Function | None] = {}
        self._made = 0

    def get(self, name: str) -> Function | None:
        if name not in self._functions:
            proto = self.get_proto(name)
            self._functions[name] = proto and Function(self, name, proto)
        return self._functions[name]

    def get_proto(self, name: str) -> Any:
        return self._protos.get(name) or (self._load(name) if self._load and name else None)

    def __iter__(self) -> Iterator[Function]:
        return filter(None, map(self.get, list(self._protos | self._functions)))

    def body(self, ref: FunctionRef) -> Graph | None:
        function = self.resolve(ref)
        return function.body if function else None

    def callee(self, node: Node) -> Function | None:
        """The function that a direct or partitioned call runs."""
        if node.op in CALLS:
            return self.resolve(node.attrs["f"])
        if not node.attrs.is_direct_call:
            return None
        parameters = attr_value_pb2.NameAttrList()
        for name, value in node.attrs.items():
            encode_attr(value, parameters.attr[name])
        return self.resolve(FunctionRef(node.op, parameters.SerializeToString(deterministic=True)))

    def resolve(self, ref: FunctionRef) -> Function | None:
        """The function that `ref` names, with the caller's attributes filled in if it takes any."""
        function = self.get(ref.name)
        if function is None or not function.is_parametrized:
            return function
        name = f"{ref.name}_for_{xxhash.xxh64_hexdigest(ref.parameters)}x"
        if name not in self._functions:
            proto = _instantiate(function.proto, attr_value_pb2.NameAttrList.FromString(ref.parameters), name)
            self._functions[name] = proto and Function(self, name, proto)
        return self._functions[name]

    def add(self, body: Graph, like: Function | None = None, **attrs: Any) -> FunctionRef:
        """Make a function of `body`, with the attributes of `like`. Its signature must not change afterwards."""
        self._made += 1
        body.name = f"{original_name(body.name)}_v{self._made}x"
        function = self._functions[body.name] = Function(self, body.name)
        function.body = body
        inherited = like.attrs if like else {}
        function.attrs = {k: v for k, v in inherited.items() if k not in _TIED_TO_SIGNATURE} | attrs
        return FunctionRef(body.name)

    def reachable(self, names: Iterable[str], stop: Container[str] = ()) -> list[Function]:
        """The named functions and all that they can come to run, callees before their callers."""
        found: dict[str, Function] = {}
        seen: set[str] = set()
        stack: list[str | Function] = list(reversed(list(names)))
        while stack:
            entry = stack.pop()
            if isinstance(entry, Function):
                found[entry.name] = entry
            elif entry not in seen and entry not in stop:
                seen.add(entry)
                if function := self.get(entry):
                    stack += [function, *self.needed_by(function)]
        return list(found.values())

    def needed_by(self, function: Function) -> list[str]:
        """The names of its callees, its gradient and its other implementations."""
        interface = function.attrs.get("api_implements")
        others = self._implementations.get(interface, ()) if interface else ()
        return [self.gradients.get(function.name, ""), *function.references(), *others]

    def recursive(self, names: Iterable[str]) -> set[str]:
        """Functions that the named ones reach, at least one on each cycle of calls."""
        finished: set[str] = set()
        found: set[str] = set()
        for function in self.reachable(names):
            if function.body is not None:
                found.update(set(called_names(function.body.nodes.values())) - finished)
            finished.add(function.name)
        return found

    @cached_property
    def _implementations(self) -> dict[str, list[str]]:
        groups: dict[str, list[str]] = {}
        for name in dict.fromkeys([*self._protos, *self.offered]):
            if (proto := self.get_proto(name)) and "api_implements" in proto.attr:
                groups.setdefault(decode_attr(proto.attr["api_implements"]), []).append(name)
        return groups

    def export(self, roots: Iterable[str], keep_names: Iterable[str] = ()) -> Export:
        return Export(self, self.reachable(roots), keep_names)


class Export:
    """Functions as protos, callees first.

    A changed function is named after its content, because a runtime that already knows a name keeps the old
    body. That changes its callers too. Those in `keep_names` are replaced under their own names.
    """

    def __init__(self, library: Library, functions: list[Function], keep_names: Iterable[str]) -> None:
        self._library = library
        self.names: dict[str, str] = {}
        self.protos: dict[str, function_pb2.FunctionDef] = {}
        kept = {*keep_names, *library.gradients, *library.gradients.values()}
        unwritten = {function.name for function in functions}
        for function in functions:
            references = function.references()
            kept |= unwritten.intersection(references)  # On a cycle of calls, a name is needed before its content.
            unwritten.remove(function.name)
            if any(key in function.attrs for key in _PARTNER_ATTRS):
                kept.add(function.name)
            if function.proto and not function.is_changed and self.names.keys().isdisjoint(references):
                self.protos[function.name] = function.proto
            elif function.body is not None:
                self._add(function, rename=function.name not in kept)
            else:  # Its calls cannot be relinked, so it keeps the callees that it came with.
                self._add_original(function)

    def _add(self, function: Function, rename: bool) -> None:
        stem = _CONTENT_SUFFIX.sub("", original_name(function.name)) if rename else function.name
        proto = function.encode(stem, self.relink)
        if rename:
            digest = xxhash.xxh64_hexdigest(proto.SerializeToString(deterministic=True))
            proto.signature.name = self.names[function.name] = f"{stem}_opt{digest}x"
        self.protos[proto.signature.name] = proto

    def _add_original(self, root: Function) -> None:
        originals = Library(self._library.proto, self._library._load)
        for function in originals.reachable([root.name]):
            self.protos.setdefault(function.name, function.proto)

    def relink(self, attrs: Attrs) -> Attrs:
        if self.names.keys().isdisjoint(attrs.functions):
            return attrs
        stated = dict(attrs.stated)
        for name, value in stated.items():
            if refs := tuple(ref._replace(name=self.names.get(ref.name, ref.name)) for ref in function_refs(value)):
                stated[name] = refs if type(value) is tuple else refs[0]
        op = self.names.get(attrs.op, attrs.op)
        return Attrs(op, stated, attrs.rest, attrs.info if attrs.is_direct_call else None)

    def write(self, library: function_pb2.FunctionDefLibrary) -> None:
        source = self._library.proto
        library.function.extend(self.protos.values())
        library.gradient.extend(g for g in source.gradient if g.function_name in self.protos)
        for registered in source.registered_gradients:
            name = self.names.get(registered.gradient_func, registered.gradient_func)
            if name in self.protos:
                library.registered_gradients.add(gradient_func=name, registered_op_type=registered.registered_op_type)


def _instantiate(template: Any, parameters: attr_value_pb2.NameAttrList, name: str) -> Any:
    """A parametrized FunctionDef with its attributes filled in, or None if its arguments are lists."""
    values = {attr.name: attr.default_value for attr in template.signature.attr if attr.HasField("default_value")}
    values.update(parameters.attr)
    proto = function_pb2.FunctionDef()
    proto.CopyFrom(template)
    proto.signature.name = name
    if any(attr.name not in values for attr in proto.signature.attr):
        return None
    del proto.signature.attr[:]
    for arg in (*proto.signature.input_arg, *proto.signature.output_arg):
        if arg.number_attr or arg.type_list_attr:
            return None
        if arg.type_attr:
            arg.type, arg.type_attr = values[arg.type_attr].type, ""
    pending = [value for node in proto.node_def for value in node.attr.values()]
    while pending:
        value = pending.pop()
        if value.placeholder:
            value.CopyFrom(values[value.placeholder])
        else:
            pending += [inner for ref in (value.func, *value.list.func) for inner in ref.attr.values()]
    return proto
