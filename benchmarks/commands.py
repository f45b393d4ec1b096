# ruff: noqa: E501
"""Time and peak memory of every command and public function, on a small and a larger input.

python benchmarks/commands.py [WORD ...]      only the rows whose name holds one of the words
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

FILES = {
    "sim.py": """
import numpy as np
def ring(axis, decay, pitch, height):
    return height * np.exp(-decay * axis) * np.cos(pitch * axis)
""",
    "ring.toml": """
model = { use = "function", target = "sim.py:ring" }
parameters = { decay = [0.2, 2], pitch = [2, 4], height = [0.5, 2] }
[data]
axis = { start = 0, stop = 3, count = 200 }
noise = 0.01
simulate.state = { decay = 0.7, pitch = 3.3, height = 1.2 }
""",
    "rod.py": """
import numpy as np
def write(name, times):
    x, t = np.meshgrid(np.linspace(0, 1, 6), np.linspace(0, 8, times))
    u = np.random.default_rng(0).normal(0, 0.004, x.shape)
    for omega in (0.9, 2.9):
        k = np.sqrt(omega / 0.3)
        u += np.exp(-k * x) * np.sin(omega * t - k * x)
    np.savetxt(name, np.c_[x.ravel(), t.ravel(), u.ravel()], "%.5f", ",", header="x,t,u", comments="")
""",
}
SETUP = """
import numpy as np, svpen_core as s
problem = s.Problem.from_file("ring.toml")
rng = np.random.default_rng(0)
def rows(count):
    states = problem.space.values(problem.space.sample(count, rng))
    return [problem.model.simulate(**dict(zip(problem.space.names, x))) + rng.normal(0, 0.01, 200) for x in states]
"""
COPIES = "--set data.simulate.count={n}"
POINTS = "--set data.axis.count={n}"
ROD = "import rod; rod.write('rod{n}.csv', {n})"

# The name, the small size, Python that prepares the input, and a command or Python to time.
WORK = [
    ("--help", 0, "", "svpen --help"),
    ("list", 0, "", "svpen list"),
    ("describe", 0, "", "svpen describe absorption"),
    ("init", 0, "", "svpen init co2"),
    ("new-plugin", 0, "", "svpen new-plugin mine"),
    ("check, points", 10_000, "", f"svpen check ring.toml {POINTS}"),
    ("simulate, points", 10_000, "", f"svpen simulate ring.toml {POINTS}"),
    ("solve, points", 10_000, "", f"svpen solve ring.toml {POINTS}"),
    ("solve, observations", 100, "", f"svpen solve ring.toml {COPIES}"),
    ("solve --out, observations", 100, "", f"svpen solve ring.toml {COPIES} --out run{{n}}"),
    ("solve, spectra", 1000, "", f"svpen solve --example co2 --set model.exact=all {COPIES} --json"),
    ("solve, engines", 5, "", f"svpen solve --example turbofan-diagnose {COPIES}"),
    ("train, samples", 1000, "", "svpen train ring.toml --samples {n} --out g{n}.safetensors"),
    ("pde discover, times", 100, ROD, "svpen pde discover rod{n}.csv --out rod{n}"),
    ("pde predict, times", 100, "", "svpen pde predict rod{n} rod{n}.csv --at 0.3"),
    ("Problem.from_file, points", 10_000, SETUP, "s.Problem.from_file('ring.toml', {{'data.axis.count': {n}}})"),
    ("solve_many, observations", 100, SETUP + "y = rows({n})", "s.Inverter(problem).solve_many(y)"),
    ("the same by gauss-newton", 100, SETUP + "y = rows({n})", "s.Inverter(problem, 'gauss-newton').solve_many(y)"),
    ("Result.plot, points", 10_000, SETUP + "r = s.solve(s.Problem.from_file('ring.toml', {{'data.axis.count': {n}}}))", "r.plot()"),
    ("read_table, rows", 100_000, SETUP + "np.savetxt('t.csv', rng.random(({n}, 3)), '%.6f', ',')", "s.read_table('t.csv').column(1)"),
    ("read_results, results", 100, SETUP, "list(s.read_results('run{n}'))"),
]  # fmt: skip


def measure(prepare: str, work: str, folder: str) -> str:
    """A command is timed with its start-up; a function without."""
    if is_command := work.startswith("svpen "):
        subprocess.run([sys.executable, "-c", prepare], cwd=folder, check=True)
        arguments = ["-m", "svpen_core", *work.split()[1:]]
    else:
        clock = "time.perf_counter()"
        arguments = ["-c", f"{prepare}\nimport time\nt = {clock}\n{work}\nprint({clock} - t)"]
    with tempfile.TemporaryFile("w+") as output:
        began = time.perf_counter()
        child = subprocess.Popen(
            [sys.executable, *arguments], cwd=folder, stdout=output, stderr=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - began
        if os.waitstatus_to_exitcode(status) not in (0, is_command):
            return "failed | -"
        output.seek(0)
        seconds = seconds if is_command else float(output.read())
    return f"{seconds:.3g} | {usage.ru_maxrss / 1024:.0f}"


if __name__ == "__main__":
    print("| work | small size | s | MB | ten times larger, s | MB |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for file, text in FILES.items():
            Path(scratch, file).write_text(text)
        for name, size, prepare, work in WORK:
            if any(word in name for word in sys.argv[1:] or [""]):
                sizes = [size, 10 * size] if size else [0]
                cells = [measure(prepare.format(n=n), work.format(n=n), scratch) for n in sizes]
                name = f"svpen {name}" if work.startswith("svpen ") else name
                print(
                    f"| {name} | {size or '-'} | {' | '.join([*cells, '- | -'][:2])} |", flush=True
                )
