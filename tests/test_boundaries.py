"""What each package may import, read from its source."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

import svpen_core

ROOT = Path(__file__).parent.parent
PLUGINS = sorted(ROOT.glob("plugins/*/svpen_*/__init__.py"))
PACKAGES = [ROOT / "svpen_core", *(file.parent for file in PLUGINS)]
OWNERS = packages_distributions() | {p.name: [p.name] for p in PACKAGES}


def imports(folder):
    """(file, module, names) for every absolute import under `folder`."""
    for file in folder.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from ((file, alias.name, []) for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield file, node.module, [alias.name for alias in node.names]


def tops(folder):
    return {module.partition(".")[0] for _, module, _ in imports(folder)}


def normal(requirement):
    return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")


@pytest.mark.parametrize("package", PACKAGES, ids=lambda package: package.name)
def test_no_package_imports_a_plugin(package):
    assert not tops(package) & {other.name for other in PACKAGES[1:] if other != package}


@pytest.mark.parametrize("package", PACKAGES[1:], ids=lambda package: package.name)
def test_plugins_use_only_public_names(package):
    used = [entry for entry in imports(package) if entry[1].startswith("svpen_core")]
    assert {module for _, module, _ in used} == {"svpen_core"}
    assert {name for _, _, names in used for name in names} <= set(svpen_core.__all__)


def test_only_the_turbofan_plugin_imports_huracan():
    others = [p for p in PACKAGES if p.name != "svpen_turbofan"]
    assert not any("huracan" in tops(p) for p in [*others, ROOT / "benchmarks", ROOT / "tests"])


@pytest.mark.parametrize("package", PACKAGES, ids=lambda package: package.name)
def test_declared_dependencies_are_those_imported(package):
    project = tomllib.loads((package.parent / "pyproject.toml").read_text())["project"]
    extras = project.get("optional-dependencies", {}).values()
    declared = {normal(r) for group in [project["dependencies"], *extras] for r in group}
    outside = tops(package) - sys.stdlib_module_names - {package.name}
    assert declared == {normal(OWNERS[top][0]) for top in outside}


def test_every_public_name_resolves():
    assert all(getattr(svpen_core, name) is not None for name in svpen_core.__all__)
