"""Install SVPEN as a stranger would, outside the checkout, and solve something each time.

The core goes in alone and with each plugin, from wheels and again from a git URL. The git URL
sees only what is committed. Each case gets a new environment; allow about ten minutes.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
EXAMPLES = {
    "svpen-spectroscopy": "co2",
    "svpen-turbofan": "turbofan-benchmark",
    "svpen-pde": "heat",
    "svpen-fmu": "heater",
    "svpen-petab": "petab",
}
OWN_FUNCTION = """
import numpy as np
from svpen_core import Problem, solve

t = np.linspace(0, 4, 20)
result = solve(Problem(lambda rate: np.exp(-rate * t), {"rate": (0.1, 5)}, 0.01), np.exp(-1.3 * t))
assert result.verdict == "accepted" and abs(result.state["rate"] - 1.3) < 1e-3
"""


def run(*command: object, folder: Path) -> None:
    done = subprocess.run(list(map(str, command)), cwd=folder, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"Failed: {' '.join(map(str, command))}\n{done.stdout}{done.stderr}")


def try_out(packages: list[object], plugin: str | None) -> None:
    # The tested torch, since an open range would fetch several GB of CUDA libraries.
    (torch,) = re.findall(r"^torch==.*", (ROOT / "requirements.txt").read_text(), re.MULTILINE)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        run(sys.executable, "-m", "venv", "env", folder=folder)
        tools = folder / "env" / "bin"
        run(tools / "pip", "install", "--no-compile", torch, *packages, folder=folder)
        if plugin is None:
            run(tools / "python", "-c", OWN_FUNCTION, folder=folder)
            run(tools / "svpen", "new-plugin", "mine", folder=folder)
            run(tools / "pip", "install", "./mine", folder=folder)
            run(tools / "svpen", "check", "mine", folder=folder)
        run(tools / "svpen", "init", EXAMPLES.get(plugin, "decay"), "case", folder=folder)
        run(tools / "svpen", "solve", "case/problem.toml", "--out", "out", folder=folder)
        assert (folder / "out" / "report.html").stat().st_size


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        dist = Path(name)
        for project in [ROOT, *(ROOT / "plugins" / plugin for plugin in EXAMPLES)]:
            run(sys.executable, "-m", "build", "--outdir", dist, project, folder=dist)
        url = f"git+{ROOT.as_uri()}"
        for plugin in [None, *EXAMPLES]:
            names = ["svpen-core", *filter(None, [plugin])]
            wheels = [next(dist.glob(f"{each.replace('-', '_')}-*.whl")) for each in names]
            urls = [url, *(f"{url}#subdirectory=plugins/{each}" for each in names[1:])]
            for source, packages in (("wheels", wheels), ("git", urls)):
                try_out(packages, plugin)
                print(f"ok: {' + '.join(names)} from {source}", flush=True)


if __name__ == "__main__":
    main()
