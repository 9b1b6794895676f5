"""The command line in processes of its own."""

import json
import signal
import subprocess
import sys

from integration import corpus_models
from tests.models.builders import contents, save_dense, write_graph
from tests.shared import needs_shared

KILLED_WHILE_WRITING = """
import os, signal
from tf_grappler_py.cli import main
from tf_grappler_py.models import writing

writing.fingerprinting.CreateFingerprintDef = lambda folder: os.kill(os.getpid(), signal.SIGKILL)
main()
"""


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True)


def test_help_does_not_import_tensorflow():
    result = python("-X", "importtime", "-m", "tf_grappler_py", "optimize", "--help")
    assert "--freeze" in result.stdout and "typer" in result.stderr and "tensorflow" not in result.stderr


def test_only_json_reaches_the_screen(tmp_path):
    result = python("-m", "tf_grappler_py", "optimize", write_graph(tmp_path / "in.pb"), tmp_path / "out.pb", "--json")
    assert (result.returncode, result.stderr) == (0, "") and json.loads(result.stdout)["passes"]


def test_a_run_killed_while_writing_leaves_no_destination(tmp_path):
    before = contents(save_dense(tmp_path / "in"))
    result = python("-c", KILLED_WHILE_WRITING, "optimize", tmp_path / "in", tmp_path / "out", "--freeze")
    assert result.returncode == -signal.SIGKILL and list(tmp_path.glob(".tf-grappler-*/**/saved_model.pb"))
    assert not (tmp_path / "out").exists() and contents(tmp_path / "in") == before


@needs_shared
def test_corpus_models_run_without_this_package(tmp_path):
    names = ["half_plus_two_tf1", "counter", "penguin_keras", "dropout_cond", "string_split", "kws_lstm", "mnist_text"]
    assert corpus_models.faults(names, tmp_path) == []
