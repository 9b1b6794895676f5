"""The cases of the rule tests, as pieces for random graphs. A new rule is covered as soon as it has a case."""

import dataclasses
import functools
import hashlib
import os
import pickle
import subprocess
import sys
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
_CACHE = ROOT / ".pytest_cache" / "motifs" / Path(sys.prefix).name  # Another environment has other pickles.


@dataclasses.dataclass(eq=False)
class Motif:
    rule: str
    fires: bool  # Otherwise it is a near miss.
    is_default: bool  # The case needs no option that a random graph is optimized without.
    program: Any
    specs: list

    @functools.cached_property
    def graph(self):
        """In the IR, without what no result needs."""
        from tf_grappler_py import Item
        from tf_grappler_py.ir.traversal import fan_in

        program = self.program
        graph, _ = Item(program.graph_def, program.fetches + program.effects, program.feeds).load()
        needed = fan_in(node for node in graph if node.pinned)
        for node in [node for node in graph if node not in needed]:
            graph.remove(node)
        return graph


def _test_files():
    return [path for path in sorted((ROOT / "tests").rglob("test_*.py")) if "check(" in path.read_text()]


def cache_of(path):
    shared = [ROOT / "tests" / "rules" / name for name in ("inputs.py", "programs.py")]
    digest = hashlib.sha256(b"".join(each.read_bytes() for each in (path, *shared, Path(__file__)))).hexdigest()
    kernels = os.environ.get("TF_ENABLE_ONEDNN_OPTS", "")  # It decides which tests are skipped.
    return _CACHE / f"{path.stem}-{digest[:16]}{kernels}.pickle"


def record():
    """Trace the cases of the test files that have changed since the last time."""
    if stale := [path for path in _test_files() if not cache_of(path).exists()]:
        _CACHE.mkdir(parents=True, exist_ok=True)
        command = [sys.executable, "-m", "pytest", "-q", "-p", "integration.differential.recorder", *map(str, stale)]
        run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
        if run.returncode not in (0, 1, 5):  # A test that fails has still given its cases, and a file may have none.
            raise RuntimeError(f"the rule tests could not be read:\n{run.stdout}{run.stderr}")
        for path in stale:
            if not cache_of(path).exists():
                cache_of(path).write_bytes(pickle.dumps([]))


@functools.cache
def motifs_by_rule():
    found = {}
    for path in _test_files():
        for motif in pickle.loads(cache_of(path).read_bytes()):
            found.setdefault(motif.rule, []).append(motif)
    return found
