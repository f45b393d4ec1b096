"""The `command` model, on a compiled program."""

import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest

from svpen_core import InputError, Problem, solve
from svpen_core._io.problem_file.toml import parse_setting

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")

TIMES = 0.1 * np.arange(41)
MEASURED = 2.5 * np.exp(-1.3 * TIMES) + np.random.default_rng(0).normal(0, 0.01, 41)
# The program misbehaves on the 30 % of these bounds above 2.2, and the search starts there.
BOX = {"rate": {"bounds": (0.1, 3.1), "start": 2.6}, "amplitude": (1, 5)}


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    program = tmp_path_factory.mktemp("build") / "cooler"
    subprocess.run(["cc", Path(__file__).with_name("cooler.c"), "-o", program, "-lm"], check=True)
    return program


@pytest.fixture
def cooler(compiled, tmp_path, monkeypatch):
    """Makes the problem in a folder with a space and an accent in its name."""
    folder = tmp_path / "mesure d'été"
    (folder / "tmp").mkdir(parents=True)
    shutil.copy(compiled, folder)
    monkeypatch.chdir(folder)
    monkeypatch.setenv("TMPDIR", str(folder / "tmp"))
    monkeypatch.setattr("tempfile.tempdir", None)

    def problem(mode="fine", parameters=BOX, axis=None, **settings):
        Path("in.txt.tpl").write_text("{{rate}} {{amplitude}} " + mode)
        model = {"use": "command", "arguments": ["./cooler", "in.txt"], "template": "in.txt.tpl"}
        return Problem(model | {"output": "out.txt"} | settings, parameters, 0.01, axis=axis)

    return problem


def survivors(folder):
    """The live processes that work in this folder or below it."""
    found = psutil.process_iter(["cwd", "cmdline"])
    mine = [p for p in found if Path(p.info["cwd"] or "/").is_relative_to(folder)]
    others = [p for p in mine if p.pid != os.getpid()]
    return [p for p in others if "resource_tracker" not in str(p.info["cmdline"])]


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def echo(tmp_path, text, parameters, **settings):
    """The input file that a program is handed."""
    (tmp_path / "deck").write_bytes(text)
    keep = ["sh", "-c", f"cat > '{tmp_path}/seen'; echo 1"]
    model = {"use": "command", "arguments": keep, "template": tmp_path / "deck", **settings}
    Problem(model, parameters, axis=[0.5, 2]).simulate()
    return (tmp_path / "seen").read_bytes()


@pytest.mark.parametrize("solver", ["surrogate", "gauss-newton"])
def test_six_printed_digits_give_the_answer_of_the_exact_function(cooler, solver):
    exact = Problem(lambda rate, amplitude: amplitude * np.exp(-rate * TIMES), BOX, 0.01)
    truth, result = solve(exact, MEASURED, solver=solver), solve(cooler(), MEASURED, solver=solver)
    assert result.verdict == "accepted"
    for name, deviation in truth.uncertainty.items():
        assert result.state[name] == pytest.approx(truth.state[name], abs=0.1 * deviation)
        assert result.uncertainty[name] == pytest.approx(deviation, rel=0.03)
    assert not list(Path("tmp").iterdir())


@pytest.mark.parametrize("mode", ["crash", "garbage", "short", "stars", "hang"])
def test_trouble_on_a_third_of_the_box_is_survived(cooler, mode):
    result = solve(cooler(mode, timeout=0.5), MEASURED, out="out")
    assert result.verdict == "accepted"
    assert result.state["rate"] == pytest.approx(1.3, abs=0.02)
    kept = list(Path("out/failed").iterdir())
    assert len(kept) == result.failures > 0
    assert float((kept[0] / "in.txt").read_text().split()[0]) > 2.2
    assert (kept[0] / "stderr.txt").read_text() == ("mesh is tangled\n" if mode == "crash" else "")
    assert survivors(Path.cwd()) == []


def test_a_program_that_always_fails_stops_early_with_its_own_words(cooler):
    result = solve(cooler("unlicensed"), MEASURED)
    assert (result.verdict, result.cause) == ("rejected", "simulator")
    assert "no licence for cooler" in result.reason and "status 3" in result.reason
    assert result.calls < 40


def test_a_program_that_never_gives_the_right_length_is_bad_input(cooler):
    with pytest.raises(InputError, match="returns 41 values, but the observation has 40"):
        solve(cooler(), MEASURED[:40])


def test_the_output_is_interpolated_to_the_axis_of_the_data(cooler):
    model = {"use": "command", "arguments": "./cooler", "template": "in.txt.tpl", "axis": "time"}
    cooler()
    state = {"rate": 1.0, "amplitude": 2.0}
    problem = Problem(model | {"output": "out.txt"}, state, axis=[3.0, 0.05, 1.0])
    assert problem.simulate() == pytest.approx(2 * np.exp(-problem.axis), rel=2e-3)
    with pytest.raises(InputError, match="its axis runs from 0 to 4"):
        Problem(model | {"output": "out.txt"}, state, axis=[1.0, 5.0]).simulate()


@pytest.mark.parametrize(
    "printed",
    ["lift drag\\n{{a}} 2\\n", "lift = {{a}}\\ndrag = 2\\n", "Results\\ndrag: 2\\nlift: {{a}}\\n"],
)
def test_named_outputs_come_from_columns_or_rows(printed):
    model = {"use": "command", "arguments": ["printf", printed], "outputs": ["lift", "drag"]}
    assert Problem(model, {"a": 0.25}).simulate() == {"lift": 0.25, "drag": 2}


@pytest.mark.parametrize("printed", ["{{a}} 2 3", "{{a}}\\n2\\n3", "x,y\\n7,{{a}}\\n8,2\\n9,3"])
def test_a_row_a_column_and_a_table_are_read_alike(printed):
    model = {"use": "command", "arguments": ["printf", printed]}
    assert Problem(model, {"a": 0.25}).simulate().tolist() == [0.25, 2, 3]


def test_a_template_keeps_its_own_braces_and_dollars(tmp_path):
    text = b'{"a":{"b":{{rate}}}} $HOME ${rate} {rate} {{1,2}} C\r\n{{ n }}|{{rate:9.2e}}|{{axis}}'
    assert echo(tmp_path, text, {"rate": 1 / 3, "n": 7}) == (
        b'{"a":{"b":0.3333333333333333}} $HOME ${rate} {rate} {{1,2}} C\n7| 3.33e-01|0.5\n2.0'
    )
    assert (
        echo(tmp_path, "{{x}} <<λ>>".encode(), {"λ": 1e-20}, delimiters=["<<", ">>"])
        == b"{{x}} 1e-20"
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_template_reaches_the_program_as_plain_utf_8(tmp_path, encoding):
    text = "{{a}}   # température du réservoir, en °C\n"
    assert echo(tmp_path, text.encode(encoding), {"a": 2}) == ("2" + text[5:]).encode()


def test_arguments_never_meet_a_shell(cooler):
    model = {"use": "command", "arguments": ["printf", "%s\\n%.0s", "{{a}}", "; touch ../../hit"]}
    assert Problem(model, {"a": 2.0}).simulate() == [2.0]
    assert not Path("hit").exists()


def test_files_beside_the_problem_are_found_and_left_unharmed(cooler):
    Path("table.txt").write_text("4\n")
    model = {"use": "command", "arguments": ["sh", "-c", 'cat "$0"; echo 5 > "$0"', "table.txt"]}
    assert Problem(model, {}).simulate() == [4]
    assert Path("table.txt").read_text() == "4\n"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"arguments": ["./absent"]}, "no program './absent'"),
        ({"arguments": ["./in.txt.tpl"]}, "Make it executable"),
        ({"arguments": ["./cooler", "{{rat}}"]}, "placeholder 'rat'. Did you mean 'rate'"),
        ({"template": None}, "never given 'rate'"),
        ({"template": "tmp"}, "is a folder"),
        ({"arguments": 5}, "valid list"),
        ({"files": ["tmp", "/tmp"]}, "same name"),
        ({"output": "../out.txt"}, "inside the folder"),
    ],
)
def test_mistakes_are_bad_input_before_any_call(cooler, settings, message):
    with pytest.raises(InputError, match=message):
        cooler(**settings)


def test_settings_from_the_command_line_meet_files_of_the_same_name(cooler):
    Path("out.txt").write_text("left by a run by hand")
    typed = ["model.output=out.txt", "model.arguments=./cooler", "model.timeout=1e300"]
    settings = {key.removeprefix("model."): value for key, value in map(parse_setting, typed)}
    assert cooler(**settings).simulate(rate=1, amplitude=2)[0] == 2


@pytest.mark.parametrize("changed", ["cooler", "in.txt.tpl", "extra.dat"])
def test_a_changed_program_template_or_file_has_another_journal(cooler, changed):
    Path("extra.dat").write_text("1")
    model = {"use": "command", "arguments": "./cooler", "template": "in.txt.tpl"}
    cooler()

    def calls(budget):
        problem = Problem(model | {"output": "out.txt", "files": ["extra.dat"]}, BOX, 0.01)
        solve(problem, MEASURED, budget=budget, out="out")
        return len(list(Path("out/journal").iterdir()))

    assert [calls(2), calls(3)] == [1, 1]
    with Path(changed).open("ab") as file:
        file.write(b"\n")
    assert calls(2) == 2


@pytest.mark.parametrize("workers", [[], ["--workers", "2"]], ids=["serial", "workers"])
@pytest.mark.parametrize("sign", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT], ids=str)
def test_no_process_outlives_the_run(cooler, sign, workers):
    cooler("hang")
    Path("problem.toml").write_text(
        'model = {use = "command", arguments = ["./cooler"], template = "in.txt.tpl"}\n'
        f"parameters = {{rate = [2.3, 3], amplitude = [1, 5]}}\ndata.values = {MEASURED.tolist()}"
    )
    command = [sys.executable, "-m", "svpen_core", "solve", "problem.toml", "--json", *workers]
    run = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    try:
        wait_until(lambda: len(survivors(Path.cwd() / "tmp")) >= 3)
        run.send_signal(sign)
        out, err = run.communicate(timeout=30)
    finally:
        run.kill()
    wait_until(lambda: not survivors(Path.cwd()), 10)
    assert not list(Path("tmp").iterdir())
    if sign != signal.SIGKILL:
        assert (run.returncode, json.loads(out)["cause"]) == (130, "interrupted")
        assert "Traceback" not in err


def test_of_files_named_by_their_whole_path_inputs_count_and_logs_do_not(tmp_path):
    gain, log = tmp_path / "gain", tmp_path / "log"
    gain.write_text("3")
    log.touch()
    script = 'echo . >> "$1"; echo {{a}} | awk "{print \\$1 * $(cat "$0")}"'
    model = {"use": "command", "arguments": ["sh", "-c", script, gain, log]}

    def calls_made():
        before = len(log.read_text().split())
        solve(Problem(model, {"a": (0, 9)}, 0.1), [6.0], out=tmp_path / "out")
        return len(log.read_text().split()) - before

    first = calls_made()
    assert first > calls_made() == 1
    gain.write_text("1")
    result = solve(Problem(model, {"a": (0, 9)}, 0.1), [6.0], out=tmp_path / "out")
    assert result.state["a"] == pytest.approx(6, abs=0.01)


def test_a_child_of_a_python_simulator_ends_with_a_killed_run(cooler):
    Path("sim.py").write_text("import os\ndef f(a): os.system('cd tmp; sleep 600')")
    settings = [
        "model.use=function",
        "model.target=sim.py:f",
        "parameters.a=[0,1]",
        "data.values=[1]",
    ]
    options = [word for setting in settings for word in ("--set", setting)]
    with subprocess.Popen([sys.executable, "-m", "svpen_core", "solve", *options]) as run:
        try:
            wait_until(lambda: survivors(Path.cwd() / "tmp"))
        finally:
            run.kill()
    wait_until(lambda: not survivors(Path.cwd()), 10)


def test_ctrl_c_ends_the_programs_on_the_users_own_threads(cooler):
    def interrupt():
        wait_until(lambda: survivors(Path.cwd() / "tmp"))
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    start = time.monotonic()
    with ThreadPoolExecutor(2) as threads, pytest.raises(KeyboardInterrupt):
        threads.submit(interrupt)
        solve(cooler("hang", timeout=60), MEASURED, executor=threads)
    assert survivors(Path.cwd()) == []
    assert time.monotonic() - start < 30


@pytest.mark.parametrize("secret", ["S3cret-" + "0123456789abcdef" * 5, "S3cret with, separators"])
@pytest.mark.parametrize("output", ["", "out.txt"])
def test_no_part_of_a_secret_in_the_output_is_quoted_or_kept(tmp_path, secret, output):
    script = 'printf "1 2\\n3 $KEY\\n4 5\\n" | tee out.txt'
    model = {"use": "command", "arguments": ["sh", "-c", script, "{{k}}"], "output": output}
    problem = Problem(model | {"environment": {"KEY": secret}}, {"k": (0, 1)}, 0.1)
    result = solve(problem, [1, 3, 5], budget=1, out=tmp_path)
    assert result.failures and "S3cret" not in result.reason
    for pattern in ("journal/*/*", f"failed/*/{output or 'stdout.txt'}"):
        (file,) = tmp_path.glob(pattern)
        assert "S3cret" not in file.read_text()


def test_environment_values_are_text_and_are_never_echoed():
    assert parse_setting("model.environment.RELEASE=1.10")[1] == "1.10"
    model = {"use": "command", "arguments": ["sh", "-c", "echo $PIN", "{{k}}"]}
    problem = Problem(model | {"environment": {"PIN": 73917391}}, {"k": (0, 1)})
    assert problem.simulate() == 73917391
    for wrong in ("PIN=73917391", {"PIN": [73917391]}):
        with pytest.raises(InputError, match="environment") as refusal:
            Problem(model | {"environment": wrong}, {"k": (0, 1)})
        assert "7391" not in str(refusal.value)
