"""Optimizes corpus models from the command line, with and without --freeze, and runs them in stock TensorFlow.

python -m integration.corpus_models [NAME ...]
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from typer.testing import CliRunner

from tests.shared import SHARED
from tf_grappler_py.cli.commands import app

CORPUS = SHARED / "corpus"


def entries(names=()):
    listed = json.loads((CORPUS / "manifest.json").read_text("utf-8"))
    return [entry for entry in listed if not names or entry["name"] in names]


def optimize(entry, folder, freeze):
    """Return the written model's path, and the report."""
    destination = folder / f"{entry['name']}{'_frozen' * freeze}{Path(entry['path']).suffix}"
    arguments = ["optimize", CORPUS / entry["path"], destination, "--json", *["--freeze"] * freeze]
    arguments += ["--inputs", CORPUS / entry["name"] / "inputs.npz"]
    arguments += [f"--fetch={name}" for name in entry.get("fetches", ())]
    result = CliRunner().invoke(app, list(map(str, arguments)))
    if result.exit_code:
        raise RuntimeError(f"{destination.name}: {result.output}")
    return destination, json.loads(result.stdout)


def faults(names, folder):
    found, written = [], []
    for entry in entries(names):
        for freeze in (False, True):
            try:
                path, report = optimize(entry, folder, freeze)
            except RuntimeError as error:
                found.append(str(error))
                continue
            written.append(f"{entry['name']}={path}")
            found += [f"{path.name}: {run['name']}: {run['error']}" for run in report["passes"] if run["error"]]
            if not report["passes"] or not any(note.startswith("Checked") for note in report["notes"]):
                found.append(f"{path.name} was not optimized and checked: {report['notes']}")
    runner = Path(__file__).with_name("stock_runner.py")
    stock = subprocess.run([sys.executable, runner, CORPUS, *written], capture_output=True, text=True)
    print(stock.stdout, end="")
    return found + [stock.stdout + stock.stderr[-2000:]] * bool(stock.returncode)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit("\n".join(faults(sys.argv[1:], Path(scratch))) or None)
