"""Run `windows_checks.py` with Windows Python under Wine. Arguments go to pytest.

It needs Debian's `wine`, `wine64` and `gcc-mingw-w64-x86-64-win32`, and micromamba. Python comes
from conda-forge and the libraries from PyPI, all but torch. They are kept in `build/windows`, or in
the folder that SVPEN_WINDOWS names, and take about 2 GB with Wine's own files.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from check_minimums import ROOT, must, projects
from packaging.requirements import Requirement

HOME = Path(os.environ.get("SVPEN_WINDOWS", ROOT / "build" / "windows"))
PYTHON, LIBRARIES, VENV = HOME / "python", HOME / "libraries", HOME / ".venv"
OURS = [ROOT, ROOT / "plugins" / "svpen-fmu"]
COMPILER = "x86_64-w64-mingw32-gcc"
# pip judges markers by the system that it runs on, so it would leave out the last two.
MORE = ["pytest", "colorama", "tzdata"]
# Rust's standard library, as in pydantic, needs this one function, which Wine 8 lacks.
RANDOM_BYTES = """#include <windows.h>
BOOLEAN NTAPI SystemFunction036(PVOID, ULONG);
BOOL WINAPI ProcessPrng(PBYTE data, SIZE_T size) { return SystemFunction036(data, size); }
"""


def wine(*command: object, overrides: str = ";ucrtbase=n,b") -> int:
    """By default with Microsoft's C runtime, since NumPy needs more of it than Wine 8 has."""
    variables = os.environ | {
        "WINEPREFIX": str(HOME / "prefix"),
        "WINEDEBUG": "-all",
        "WINEDLLOVERRIDES": f"mscoree,mshtml={overrides}",
        "PYTHONPATH": ";".join(f"Z:{path}" for path in [*OURS, ROOT / "benchmarks", LIBRARIES]),
        "PYTHONPYCACHEPREFIX": f"Z:{HOME / 'bytecode'}",
        "SVPEN_BUILT": f"Z:{HOME}",
    }
    # Through a pipe, since Wine gives Python no usable handle for a plain file.
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(["wine", *map(str, command)], cwd=HOME, env=variables, **pipes) as run:
        while text := run.stdout.read1():
            print(text.decode(errors="replace"), end="", flush=True)
    return run.returncode


def install() -> None:
    if not PYTHON.exists():
        channel = ["--platform", "win-64", "--channel", "conda-forge"]
        must("micromamba", "create", "--yes", "--prefix", PYTHON, *channel, "python=3.11")
    if not LIBRARIES.exists():
        needed = [line for folder in OURS for line in projects()[folder]["dependencies"]]
        needed = [line for line in needed if Requirement(line).name not in ("torch", "svpen-core")]
        windows = ["--platform=win_amd64", "--python-version=3.11", "--only-binary=:all:"]
        pip = [sys.executable, "-m", "pip", "install", "--no-compile", "--target", LIBRARIES]
        must(*pip, *windows, *needed, *MORE)
    if not (HOME / "prefix").exists():
        wine("wineboot", "--init", overrides="")
    if not VENV.exists():
        (source := HOME / "random.c").write_text(RANDOM_BYTES)
        must(COMPILER, "-shared", source, "-o", PYTHON / "bcryptprimitives.dll")
        must(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", HOME, *OURS)
        # As the README has it, but for the libraries, which are there already.
        wheels = [wheel.name for wheel in HOME.glob("svpen_*.whl")]
        pip_install = [r".venv\Scripts\pip", "install", "-q", "--no-index", "--no-deps", *wheels]
        if wine(PYTHON / "python.exe", "-m", "venv", ".venv") or wine("cmd", "/c", *pip_install):
            sys.exit("The environment could not be made.")


def main() -> None:
    if missing := [tool for tool in ("wine", COMPILER, "micromamba") if not shutil.which(tool)]:
        sys.exit(f"{missing[0]} is missing.\n\n{__doc__}")
    HOME.mkdir(parents=True, exist_ok=True)
    install()
    sys.path.append(str(ROOT / "benchmarks"))
    from fmu_plant import compile_library

    compile_library(HOME / "plant.dll", COMPILER)
    must(COMPILER, Path(__file__).with_name("windows_program.c"), "-o", HOME / "sim.exe")
    checks = f"Z:{Path(__file__).resolve().with_name('windows_checks.py')}"
    options = ["-q", "-p", "no:cacheprovider", "-o", "faulthandler_timeout=200", *sys.argv[1:]]
    sys.exit(wine(VENV / "Scripts" / "python.exe", "-m", "pytest", checks, *options))


if __name__ == "__main__":
    main()
