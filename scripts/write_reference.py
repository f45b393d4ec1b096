"""Write docs/reference from settings and docstrings; --check only compares."""

import sys
from pathlib import Path

from python_reference import python_page

from svpen_core import Settings
from svpen_core._base.registry import KINDS, registry
from svpen_core._cli.reference import describe_entry, describe_problem_file

FOLDER = Path(__file__).parent.parent / "docs" / "reference"
BUNDLED = {
    "svpen-core",
    "svpen-spectroscopy",
    "svpen-turbofan",
    "svpen-pde",
    "svpen-fmu",
    "svpen-petab",
}
MARK = "<!-- Written by `make reference`. Edit the docstrings, not this page. -->"
TITLES = {"problem-file": "problem file", "python": "Python"}


def pages() -> dict[str, str]:
    bodies = {"problem-file": describe_problem_file(), "python": python_page()}
    for kind in KINDS:
        names = [name for name, by in registry().claims[kind].items() if BUNDLED & by.keys()]
        targets = (registry().load(kind, name) for name in names)
        if any(isinstance(found, type) and issubclass(found, Settings) for found in targets):
            bodies[kind] = "\n".join(describe_entry(kind, name) for name in names)
    return {
        f"{name}.md": f"# Reference: {TITLES.get(name, name)}\n\n{MARK}\n\n{body}"
        for name, body in bodies.items()
    }


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name, text in pages().items():
        if "--check" not in sys.argv:
            (FOLDER / name).write_text(text, encoding="utf-8")
        elif (FOLDER / name).read_text(encoding="utf-8") != text:
            sys.exit(f"docs/reference/{name} is out of date")
