"""Makes a failing trial small, and writes it out for a person to read."""

import contextlib

import numpy as np

from integration.differential.judge import InvalidTrial, judge
from tf_grappler_py import InvalidGraphError
from tf_grappler_py.ir import StaticShape, make_attrs
from tf_grappler_py.ir.export import to_graph_def
from tf_grappler_py.ir.library import Library, called_names
from tf_grappler_py.ir.traversal import fan_in

_MAX_TRIES = 150


def shrink(trial, verdict):
    """Returns a smaller trial with the same kind of fault, and its verdict."""
    fetches, feeds = trial.runs()[verdict.run]
    steps = [lambda trial: [trial.changed(rounds=[feeds], runs_alone=fetches[0] if len(fetches) == 1 else None)]]
    steps += [_with_fewer_fetches, _with_earlier_fetch, _with_inner_tensor_given, _with_fewer_controls]
    tries = 0
    for step in [*steps, _with_fewer_rules]:
        candidates = iter(step(trial))
        while tries < _MAX_TRIES and (candidate := next(candidates, None)):
            tries += 1
            with contextlib.suppress(InvalidTrial, InvalidGraphError):
                candidate = _pruned(candidate)
                if (outcome := judge(candidate)).kind == verdict.kind:
                    trial, verdict = candidate, outcome
                    candidates = iter(step(trial) if step is not steps[0] else ())
    return trial, verdict


def _decoded(trial):
    library = Library(trial.graph_def.library)
    return library.decoder.graph("main", trial.graph_def.node), library


def _pruned(trial):
    graph, library = _decoded(trial)
    needed = fan_in(graph.nodes[name.split(":")[0]] for name in trial.fetches)
    init_ops = [name for name in trial.init_ops if graph.nodes[name].inputs[0].node in needed]
    needed |= fan_in(graph.nodes[name] for name in init_ops)
    for node in [node for node in graph if node not in needed]:
        graph.remove(node)
    rounds = [{name: x for name, x in feeds.items() if name.split(":")[0] in graph.nodes} for feeds in trial.rounds]
    return trial.changed(graph_def=to_graph_def(graph, library), init_ops=init_ops, rounds=rounds)


def _with_fewer_fetches(trial):
    if len(trial.fetches) > 1:
        yield from (trial.changed(fetches=[name]) for name in trial.fetches)
        yield from (
            trial.changed(fetches=[other for other in trial.fetches if other != name]) for name in trial.fetches
        )


def _with_earlier_fetch(trial):
    if len(trial.fetches) == 1:
        node = _decoded(trial)[0].nodes[trial.fetches[0].split(":")[0]]
        values = [value for value in node.inputs if value.node.inputs and node.attrs.pure]
        yield from (trial.changed(fetches=[value.name]) for value in values if value.dtype.is_numpy_compatible)


def _with_inner_tensor_given(trial):
    """A node becomes a placeholder that is fed what it computed."""
    graph, _ = _decoded(trial)
    if graph.has_frames or len(trial.rounds) > 1:
        return
    inner = [node for node in reversed(graph.order()) if node.inputs and node.has_consumers and len(node.outputs) == 1]
    for name in [node.name for node in inner if node.attrs.pure and node.output.dtype.is_numpy_compatible]:
        (values,) = trial.changed(fetches=[f"{name}:0"]).execute(trial.graph_def, [([f"{name}:0"], trial.rounds[0])])
        if not isinstance(values, Exception):
            graph, library = _decoded(trial)
            node, shape = graph.nodes[name], StaticShape(values[0].shape)
            graph.set_inputs(node, [])
            graph.set_attrs(node, make_attrs("Placeholder", dtype=node.output.dtype, shape=shape))
            rounds = [trial.rounds[0] | {f"{name}:0": values[0]}]
            yield trial.changed(graph_def=to_graph_def(graph, library), rounds=rounds)


def _with_fewer_controls(trial):
    graph, _ = _decoded(trial)
    if not graph.has_frames and not trial.init_ops:  # There, they keep the graph valid and free of races.
        for name, control in [(node.name, control.name) for node in graph for control in node.controls]:
            graph, library = _decoded(trial)
            graph.remove_control(graph.nodes[name], graph.nodes[control])
            yield trial.changed(graph_def=to_graph_def(graph, library))


def _with_fewer_rules(trial):
    for name in judge(trial).rules:
        yield trial.changed(options=trial.options | {"disable": [*trial.options["disable"], name]})


def describe(trial, verdict):
    lines = [f"rules: {', '.join(verdict.rules) or 'none'}", f"portable: {trial.options['portable']}"]
    lines += [f"fetches: {', '.join(trial.fetches)}", "before:", *_listing(trial.graph_def)]
    if verdict.kind != "failed pass":
        lines += ["after:", *_listing(trial.optimize().graph_def)]
    lines += [f"{name} = {_short(value)}" for name, value in trial.runs()[verdict.run][1].items()]
    return "\n".join(lines)


def _listing(graph_def):
    library = Library(graph_def.library)
    main = library.decoder.graph("main", graph_def.node)
    for graph in (main, *(function.body for function in library.reachable(called_names(main.order())))):
        if graph is not main:
            yield f"  function {graph.name}({', '.join(arg.name for arg in graph.args)}):"
        yield from (f"    {_line(node)}" for node in graph.order() if node.op != "_Arg")


def _line(node):
    if node.op == "Const":
        parts = [node.output.dtype.name, _short(node.output.const.array)]
    else:
        parts = [value.name.removesuffix(":0") for value in node.inputs]
        shown = {name: value for name, value in node.attrs.items() if name != "arg_def" and value not in ("", (), 0)}
        parts += [f"{name}={getattr(value, 'name', getattr(value, 'dims', value))}" for name, value in shown.items()]
    parts += [f"^{control.name}" for control in node.controls]
    return f"{node.name} = {node.op}({', '.join(parts)}) {node.device}".rstrip()


def _short(array):
    return f"{list(array.shape)} {' '.join(np.array2string(array.reshape(-1), threshold=16).split())}"
