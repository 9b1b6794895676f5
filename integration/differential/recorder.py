"""A pytest plug-in that writes down the cases of rule tests instead of checking them."""

import collections
import pickle

from integration.differential.motifs import Motif, cache_of

_found = collections.defaultdict(list)


def pytest_collection_modifyitems(items):
    items[:] = [item for item in items if "check" in item.fixturenames]


def pytest_runtest_setup(item):
    from tests.rules.harness import Case
    from tests.rules.inputs import Spec
    from tests.rules.programs import Program

    def record(case, inputs, fires):
        specs = [Spec.of(each) for each in inputs]
        program = Program.trace(case.fn, specs)
        is_default = not any(case.options.get(name) for name in ("fast_math", "devices", "precision"))
        _found[item.path].append(Motif(case.rule.name, fires, is_default, program, specs))
        return program

    def fires(case, *inputs, **_):
        return case._optimize(record(case, inputs, fires=True))[0].graph_def

    Case.fires = fires
    Case.holds_back = lambda case, *inputs: record(case, inputs, fires=False)


def pytest_sessionfinish():
    for path, motifs in _found.items():
        cache_of(path).write_bytes(pickle.dumps(motifs))
