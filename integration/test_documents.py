"""The examples and the README run as they are written. CI itself runs the README's set-up commands."""

import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]


@pytest.mark.parametrize("example", sorted(path.name for path in (ROOT / "examples").glob("*.py")))
def test_example(example, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [example])
    runpy.run_path(str(ROOT / "examples" / example), run_name="__main__")
    assert capsys.readouterr().out


def test_readme(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    blocks = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)
    assert {language for language, _ in blocks} == {"sh", "python", "console"}
    for language, code in blocks:
        if language == "python":
            Path("block.py").write_text(code, "utf-8")
            runpy.run_path("block.py")
        for line in code.splitlines() if language == "console" else ():
            arguments = shlex.split(line.removeprefix("$ tf-grappler"))
            subprocess.run([sys.executable, "-m", "tf_grappler_py", *arguments], check=True)
    assert Path("model_fast/saved_model.pb").exists() and Path("comparison.html").exists()


@pytest.mark.parametrize("page", [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#\s]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
