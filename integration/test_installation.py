"""The package works when it is installed outside the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
PROGRAM = """
import runpy, sys
import tensorflow as tf, tf_grappler_py as grappler
assert grappler.__file__.startswith(sys.argv[1]), grappler.__file__
function = grappler.optimize(lambda x: x * tf.exp(0.0) + 1)
assert function(tf.constant(2.0)) == 3 and function.report.rules
with tf.Graph().as_default() as graph:
    tf.sin(tf.compat.v1.placeholder(tf.float32, [2]) * tf.exp(1.0))
tf.io.write_graph(graph, ".", "graph.pbtxt")
sys.argv = [sys.argv[1] + "/bin/tf-grappler", "optimize", "graph.pbtxt", "fast.pb"]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def run(*command, **settings):
    subprocess.run([str(part) for part in command], check=True, **settings)


@pytest.fixture
def source(tmp_path):
    """A copy, because building writes into the tree."""
    return shutil.copytree(ROOT, tmp_path / "source", ignore=shutil.ignore_patterns(".*", "*.egg-info", "build"))


def check_installs(requirement, tmp_path):
    site = tmp_path / "site"
    run(sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", site, requirement)
    run(sys.executable, "-c", PROGRAM, site, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)})
    assert (tmp_path / "fast.pb").exists()


def test_from_a_wheel(source, tmp_path):
    run(sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "--wheel-dir", tmp_path, source)
    (wheel,) = tmp_path.glob("*.whl")
    names = zipfile.ZipFile(wheel).namelist()
    assert {name.split("/")[0] for name in names if ".dist-info" not in name} == {"tf_grappler_py"}
    files = [path for path in (source / "tf_grappler_py").rglob("*.*") if path.suffix != ".pyc"]
    assert {path.relative_to(source).as_posix() for path in files} <= set(names)
    check_installs(wheel, tmp_path)


def test_from_a_git_url(source, tmp_path):
    author = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for command in (["init", "-q"], ["add", "."], [*author, "commit", "-qm", "test"]):
        run("git", *command, cwd=source)
    check_installs(f"git+{source.as_uri()}", tmp_path)
