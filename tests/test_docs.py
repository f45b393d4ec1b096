"""Runs the manual. A page's blocks run in order in one empty folder.

A block that opens with `# file: NAME` is written to that file. Python blocks share a namespace.
Blocks of other languages, such as `console`, are not run.
"""

import os
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest
from python_reference import PACKAGES, public_names, undocumented

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), *ROOT.glob("plugins/*/README.md")]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def name(page):
    return str(page.relative_to(ROOT))


def program(page):
    """The page as one Python program."""
    steps = []
    for language, text in BLOCK.findall(page.read_text(encoding="utf-8")):
        if file := re.match(r"(?:#|//) file: (\S+)\n", text):
            body = text[file.end() :]
            steps.append(
                f"_file = __import__('pathlib').Path({file[1]!r})\n"
                f"_file.parent.mkdir(parents=True, exist_ok=True)\n_file.write_text({body!r})"
            )
        elif language == "python":
            steps.append(text)
        elif language == "sh":
            steps.append(f"__import__('subprocess').run(['bash', '-ec', {text!r}], check=True)")
    return "\n".join(steps)


@pytest.mark.parametrize("page", [page for page in PAGES if program(page)], ids=name)
def test_the_page_runs(page, tmp_path):
    (tmp_path / "page.py").write_text(program(page), encoding="utf-8")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    run = subprocess.run(
        [sys.executable, "page.py"],
        cwd=tmp_path,
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout[-2000:] + run.stderr[-2000:]


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere(page):
    prose = BLOCK.sub("", page.read_text(encoding="utf-8"))
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_reference_is_current():
    run = subprocess.run([sys.executable, ROOT / "scripts/write_reference.py", "--check"])
    assert run.returncode == 0, "run `make reference`"


@pytest.mark.parametrize("package", PACKAGES)
def test_every_public_name_and_parameter_is_documented(package):
    members = public_names(package).values()
    exported = getattr(import_module(package), "__all__", [])
    assert {member.name for member in members} == set(exported)
    assert [member.name for member in members if not member.doc] == []
    assert {member.name: names for member in members if (names := undocumented(member))} == {}
