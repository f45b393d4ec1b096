"""Install the oldest release that each pyproject.toml admits, and solve every example with them.

The environment is `build/minimums`. It is kept, since the oldest torch is a download of some GB.
"""

import ast
import os
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

ROOT = Path(__file__).resolve().parent.parent
ENVIRONMENT = ROOT / "build" / "minimums"
TOOLS = ENVIRONMENT / "bin"
# Its model is wrong on purpose, so the right verdict is "rejected", with exit status 1.
REJECTED = {"paper-mismatch"}
EXAMPLE_NAMES = (
    "from svpen_core._base.registry import registry; print(*registry().claims['examples'])"
)


def projects() -> dict[Path, dict]:
    files = [ROOT / "pyproject.toml", *sorted(ROOT.glob("plugins/*/pyproject.toml"))]
    return {file.parent: tomllib.loads(file.read_text("utf-8"))["project"] for file in files}


def minimums() -> list[str]:
    """A pin for each dependency, extras included. Of several minimums, the highest holds."""
    ours = {project["name"] for project in projects().values()}
    floors: dict[str, list[Version]] = {}
    for project in projects().values():
        groups = [project["dependencies"], *project.get("optional-dependencies", {}).values()]
        for needed in (Requirement(line) for group in groups for line in group):
            declared = [Version(s.version) for s in needed.specifier if s.operator == ">="]
            if declared:
                floors.setdefault(needed.name, []).extend(declared)
            elif needed.name not in ours:
                sys.exit(f"{project['name']} declares no minimum for {needed.name}.")
    return [f"{name}=={max(versions)}" for name, versions in sorted(floors.items())]


def libraries() -> list[str]:
    """What the packages import. No example needs some of it, such as Dask or RADIS."""
    files = [file for folder in projects() for file in folder.glob("svpen_*/**/*.py")]
    names = set()
    for node in (node for file in files for node in ast.walk(ast.parse(file.read_bytes()))):
        if isinstance(node, ast.Import):
            names |= {alias.name.partition(".")[0] for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and not node.level:
            names.add(node.module.partition(".")[0])
    return sorted(names - sys.stdlib_module_names)


def run(*command: object, folder: Path | str = ROOT) -> subprocess.CompletedProcess[str]:
    # PYTHONPATH could bring newer libraries in.
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    words = list(map(str, command))
    return subprocess.run(words, cwd=folder, env=variables, capture_output=True, text=True)


def must(*command: object) -> str:
    done = run(*command)
    if done.returncode:
        sys.exit(f"Failed: {' '.join(done.args)}\n{done.stdout}{done.stderr}")
    return done.stdout


def solves(example: str) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        done = run(TOOLS / "svpen", "solve", "--example", example, "--out", "out", folder=folder)
        reported = Path(folder, "out", "report.html").is_file()
    passed = reported and done.returncode == (1 if example in REJECTED else 0)
    print(
        f"ok: {example}" if passed else f"FAILED: {example}\n{done.stdout}{done.stderr}", flush=True
    )
    return passed


def main() -> None:
    pins = minimums()
    print("Installing", *pins, flush=True)
    must(sys.executable, "-m", "venv", ENVIRONMENT)
    editable = [f"--editable={folder}" for folder in projects()]
    must(TOOLS / "pip", "install", "--prefer-binary", "--no-compile", *pins, *editable)
    must(TOOLS / "python", "-c", f"import {', '.join(libraries())}")
    examples = must(TOOLS / "python", "-c", EXAMPLE_NAMES).split()
    if failed := [example for example in examples if not solves(example)]:
        sys.exit(f"With the minimums, these examples fail: {', '.join(failed)}")


if __name__ == "__main__":
    main()
