"""Discovery by entry points, with plugins that are broken in every way we know."""

import os
import subprocess
import sys

import pytest

from svpen_core._base.registry import KINDS, registry

HEAD = "from svpen_core import Entry, hookimpl\n@hookimpl\n"
GOOD = HEAD + "def svpen_models():\n    return [Entry('%s', 'A model', 'nowhere:Model')]\n"
BROKEN = {
    "missing": ("import not_installed", "not_installed"),
    "syntax": ("def (", "SyntaxError"),
    "exits": ("raise SystemExit(3)", "SystemExit"),
    "raises": (HEAD + "def svpen_models():\n    raise KeyError('oops')", "oops"),
    "misspelt": (HEAD + "def svpen_modles():\n    return []", "svpen_modles"),
    "argument": (HEAD + "def svpen_models(extra):\n    return []", "extra"),
    "returns": (HEAD + "def svpen_models():\n    return ['text']", "Entry"),
}


def run_with(folder, plugins, *arguments):
    for name, source in plugins.items():
        (folder / f"plugin_{name}.py").write_text(source)
        (info := folder / f"{name}-1.0.dist-info").mkdir(exist_ok=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[svpen]\n{name} = plugin_{name}\n")
    command = [sys.executable, "-m", "svpen_core", *arguments]
    environment = os.environ | {"PYTHONPATH": str(folder)}
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_broken_plugins_are_named_and_the_rest_keep_working(tmp_path):
    plugins = {name: source for name, (source, _) in BROKEN.items()} | {"sound": GOOD % "fine"}
    run = run_with(tmp_path, plugins, "list", "models")
    assert run.returncode == 0
    assert "fine" in run.stdout
    for name, (_, cause) in BROKEN.items():
        assert cause in run.stderr.partition(f"Plugin {name} ")[2].partition("Warning")[0]


def test_two_claims_on_one_name_are_reported_and_can_be_told_apart(tmp_path):
    plugins = {"first": GOOD % "twin", "second": GOOD % "twin"}
    run = run_with(tmp_path, plugins, "describe", "twin")
    assert run.returncode == 2
    assert "first and second both claim the model 'twin'" in run.stderr
    run = run_with(tmp_path, plugins, "describe", "second:twin")
    assert "of second cannot be loaded: ModuleNotFoundError" in run.stderr


@pytest.mark.parametrize("kind", KINDS)
def test_every_entry_resolves(kind):
    assert not registry().faults
    for name in registry().claims[kind]:
        assert registry().load(kind, name)
