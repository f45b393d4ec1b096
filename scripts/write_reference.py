"""Write docs/reference from the components' own settings; --check only compares."""

import sys
from pathlib import Path

from svpen_core._base.registry import registry
from svpen_core._cli.reference import describe_entry, describe_problem_file

FOLDER = Path(__file__).parent.parent / "docs" / "reference"
BUNDLED = {"svpen-core", "svpen-spectroscopy", "svpen-turbofan", "svpen-pde"}
MARK = "<!-- Written by `make reference`. Edit the docstrings, not this page. -->"


def pages() -> dict[str, str]:
    bodies = {"problem-file": describe_problem_file()}
    for kind in ("models", "errors", "solvers", "networks", "buffers"):
        names = [name for name, by in registry().claims[kind].items() if BUNDLED & by.keys()]
        bodies[kind] = "\n".join(describe_entry(kind, name) for name in names)
    return {
        f"{name}.md": f"# Reference: {name.replace('-', ' ')}\n\n{MARK}\n\n{body}"
        for name, body in bodies.items()
    }


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name, text in pages().items():
        if "--check" not in sys.argv:
            (FOLDER / name).write_text(text, encoding="utf-8")
        elif (FOLDER / name).read_text(encoding="utf-8") != text:
            sys.exit(f"docs/reference/{name} is out of date")
