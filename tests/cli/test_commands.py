import codecs
import json
import shutil

import numpy as np
import pytest
from typer.testing import CliRunner

from tests.models.builders import WRONG_RULE, contents, write_graph
from tests.models.conftest import dense  # noqa: F401
from tf_grappler_py.cli.commands import app


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_graph(tmp_path / "graph.pb"), write_graph(tmp_path / "graph.pbtxt")
    return lambda *arguments: CliRunner().invoke(app, list(map(str, arguments)))


def refuses(run, folder, cause, *arguments):
    before = contents(folder), sorted(folder.iterdir())
    result = run("optimize", *arguments)
    assert result.exit_code == 2 and cause in result.output and result.output.count("\n") == 1
    assert (contents(folder), sorted(folder.iterdir())) == before


NODE = "node {{ name: '{}' op: 'Neg' input: '{}' attr {{ key: 'T' value {{ type: DT_FLOAT }} }} }}\n".format
NESTED = "node { name: 'a' op: 'NoOp' " + "attr { key: 'f' value { func { " * 40 + "}}}" * 40 + "}"


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("empty.pb", b"", "is empty"),
        ("cut.pb", b"\n\x30\n\x01x\x12", "truncated"),
        ("cut.pbtxt", b"node { name: 'a' op", "truncated"),
        ("notes.txt", b"hello", "of another kind"),
        ("model.keras", b"PK", "model.export"),
        ("model", b"\x89HDF\r\n", "model.export"),
        ("model.tflite", b"x", "Lite"),
        ("model.onnx", b"x", "ONNX"),
        ("model.pb", b"\x80\x04\x95", "pickle"),
        ("dangling.pbtxt", NODE("a", "b").encode(), "dangling"),
        ("twice.pbtxt", NODE("a", "a").encode() * 2, "two nodes"),
        ("cycle.pbtxt", (NODE("a", "b") + NODE("b", "a")).encode(), "cycle"),
        ("deep.pbtxt", NESTED.encode(), "nested more than"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_bad_file_gets_one_line(run, tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    refuses(run, tmp_path, cause, name, "out")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("missing out", "does not exist"),
        (". out", "not a SavedModel"),
        ("graph.pb out --fetch mull", "Did you mean 'mul'"),
        ("graph.pb out --disable arithmetik", "Did you mean 'arithmetic'"),
        ("graph.pb out --precision float8", "precision"),
        ("graph.pb out --shape x=1,3", "does not fit"),
        ("graph.pb out --shape x:1,2", "NAME=1,224"),
        ("graph.pb out --shape xx=1,2", "Did you mean 'x'"),
        ("graph.pb out --inputs wide.npz", "has shape [1, 3]"),
        ("graph.pb out --inputs pickled.npz", "pickled"),
        ("graph.pb out --inputs graph.pb", "not an .npz"),
        ("graph.pb out --rules missing.py", "cannot be loaded"),
        ("graph.pb graph.pbtxt", "--force"),
        ("graph.pb wide.npz --force", "not replaced"),
        ("graph.pb graph.pb --force", "is or holds the source"),
        ("graph.pb . --force", "is or holds the source"),
    ],
)
def test_a_bad_option_gets_one_line(run, tmp_path, line, cause):
    np.savez("wide.npz", x=np.ones([1, 3]))
    np.savez("pickled.npz", x=np.array([{}]))
    refuses(run, tmp_path, cause, *line.split())


def test_bad_folders(run, tmp_path, dense):  # noqa: F811
    shutil.copytree(dense, "model")
    shutil.copytree(dense, "other")
    (tmp_path / "other" / "thesis.txt").write_text("years of work")
    refuses(run, tmp_path, "not replaced", "model", "other", "--force")
    refuses(run, tmp_path, "inside the source", "model", "model/fast")
    (tmp_path / "model" / "variables" / "variables.data-00000-of-00001").write_bytes(b"cut")
    refuses(run, tmp_path, "damaged", "model", "out")
    shutil.rmtree("model/variables")
    refuses(run, tmp_path, "variables are missing", "model", "out")


def test_the_newest_version_is_read_from_a_path_with_accents(run, tmp_path, dense):  # noqa: F811
    for version in ("9", "10"):
        shutil.copytree(dense, f"mes modèles/{version}")
    for path in ("mes modèles", "mes modèles/10/saved_model.pb"):
        assert json.loads(run("inspect", path, "--json").stdout)["path"] == "mes modèles/10"
    (tmp_path / "mes modèles" / "11").mkdir()
    result = run("optimize", "mes modèles", "mes modèles/11", "--freeze", "--force", "--json")
    assert sorted(json.loads(result.stdout)["frozen"]) == ["kernel", "scale"]


def test_text_from_windows_gives_the_same_graph(run, tmp_path):
    text = (tmp_path / "graph.pbtxt").read_bytes()
    (tmp_path / "windows.txt").write_bytes(codecs.BOM_UTF8 + b"# node\r\n\r\n" + text.replace(b"\n", b"\r\n"))
    assert [run("optimize", name, f"{name}.pb").exit_code for name in ("graph.pb", "windows.txt")] == [0, 0]
    assert (tmp_path / "graph.pb.pb").read_bytes() == (tmp_path / "windows.txt.pb").read_bytes()


def test_a_wrong_rule_stops_optimize(run, tmp_path):
    (tmp_path / "wrong.py").write_text(WRONG_RULE)
    result = run("optimize", "graph.pb", "out.pb", "--rules", "wrong.py")
    assert result.exit_code == 1 and "differ" in result.output and not (tmp_path / "out.pb").exists()


def test_inspect_and_passes(run, dense):  # noqa: F811
    shown = run("inspect", dense).stdout
    assert all(text in shown for text in ("serving_default", "[-1, 64]", "MatMul", "16.4 kB in 2 variables", "Peak"))
    assert {"constfold", "pruning"} <= set(run("passes").stdout.split())


def test_compare_names_a_wrong_rule(run, tmp_path):
    (tmp_path / "wrong.py").write_text(WRONG_RULE)
    result = run("compare", "graph.pb", "--rules", "wrong.py", "--json", "--html", "page.html")
    assert result.exit_code == 1 and not json.loads(result.stdout)["agrees"]
    assert "tanh_as_sigmoid" in (tmp_path / "page.html").read_text("utf-8")
