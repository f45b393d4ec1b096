import json

import numpy as np
import pytest
from pde_cases import measure
from scipy.io import savemat
from svpen_pde import Cpinn, Equation, Samples, read_samples
from svpen_pde._neural.networks import NetU
from svpen_pde._neural.training import CpinnTrainer

from svpen_core import InputError

X, T = np.array([5.0, 10, 20]), np.arange(5.0) * 60
U = X[:, None] + T / 7
QUICK = {"buffer": {"use": "collocation", "share": 1}, "rounds": 1, "iterations": 2}


def assert_read(samples):
    np.testing.assert_allclose(samples.grid.x, X)
    np.testing.assert_allclose(samples.grid.t - samples.grid.t[0], T)
    np.testing.assert_allclose(samples.grid.u, U.T)


@pytest.mark.parametrize(
    "arrays",
    [
        {"x": X, "t": T, "u": U},
        {"x": X[:, None], "tt": T[None], "uu": U.T + 1e-12j},
        {"x": X, "t": T, "C": U, "nu": 0.1},
        {"X": X[:, None] + 0 * T, "T": 0 * X[:, None] + T, "U": U, "S": 0 * U},
    ],
)
def test_grids(tmp_path, arrays):
    np.savez(tmp_path / "a.npz", **arrays)
    savemat(tmp_path / "a.mat", arrays)
    assert_read(read_samples(tmp_path / "a.npz"))
    assert_read(read_samples(tmp_path / "a.mat"))


def test_a_square_grid_must_say_how_it_lies(tmp_path):
    np.savez(tmp_path / "a.npz", x=X, t=T[:3], u=U[:, :3])
    with pytest.raises(InputError, match="--rows"):
        read_samples(tmp_path / "a.npz")
    np.testing.assert_allclose(read_samples(tmp_path / "a.npz", rows="x").u, U[:, :3].T.ravel())


@pytest.mark.parametrize("header", ["U;T;X", "T (K);time (s);x (cm)", "T;t;x"])
def test_rows_in_any_order_with_decimal_commas(tmp_path, header):
    rows = [f"{U[i, j]};{t};{x}" for i, x in enumerate(X) for j, t in enumerate(T)]
    (tmp_path / "a.csv").write_text("\n".join([header, *rows[::-1]]).replace(".", ","))
    assert_read(read_samples(tmp_path / "a.csv"))


def test_a_loggers_table(tmp_path):
    rows = [f"A,2024-03-15 12:0{j}:00,3.3,{','.join(map(str, U[:, j]))}" for j in range(5)]
    path = tmp_path / "a.csv"
    path.write_text("\n".join(["site,when,battery,T-5cm,T-10cm,T-20cm", *rows]))
    assert_read(read_samples(path))
    assert read_samples(path).units == {"x": "cm", "t": "s"}
    assert_read(read_samples(path, sensors=["t-*"], positions=X))
    with pytest.raises(InputError, match="3 positions for 4 columns"):
        read_samples(path, positions=X)
    path.write_text(path.read_text().replace("battery", "moisture 5cm"))
    with pytest.raises(InputError, match="several kinds"):
        read_samples(path)


def test_from_a_file_to_a_soft_sensor(svpen, tmp_path):
    table = np.column_stack(measure("none", (6, 41), 0.01))
    np.savetxt(tmp_path / "a.csv", table, delimiter=",", header="x,t,u", comments="")
    command = "pde discover a.csv --left u=0 --right u_x=0 --terms u_x,u_xx --json --out out"
    run = svpen(*command.split())
    found = json.loads(run.out)
    assert (run.status, found["verdict"], found["source"]) == (0, "accepted", "none")
    assert (found["lhs"], found["terms"]) == ("u_t", {"u_xx": pytest.approx(1, 0.01)})
    assert (tmp_path / "out" / "report.html").read_text("utf-8").count("<svg") == 4
    again = svpen(*command.split())
    assert again.status == 2 and "exists already" in again.err

    lines = svpen("pde", "predict", "out", "a.csv", "--at", "1").out.splitlines()
    x, t, u, low, high = np.loadtxt(lines[1:], delimiter=",").T
    true = np.exp(-t / 4) * np.sin(x / 2) + 0.8 * np.exp(-9 * t / 4) * np.sin(3 * x / 2)
    assert lines[0] == "x,t,u,low,high" and abs(u - true).max() < 0.02
    assert ((low < true) & (true < high)).mean() > 0.9


def test_set_chooses_the_networks_and_the_buffer(svpen, monkeypatch):
    used, train = [], CpinnTrainer.train

    def spy(trainer, *arguments, **options):
        used.append(trainer.settings)
        return train(trainer, *arguments, **options)

    monkeypatch.setattr(CpinnTrainer, "train", spy)
    keys = ["net_u.hidden=[6]", "net_g=net-u", "buffer.share=1", "rounds=1", "iterations=2"]
    overrides = [word for key in keys for word in ("--set", key)]
    discover = "pde discover --example heat --terms u_xx --source static --method cpinn --out out"
    assert "Equation" in svpen(*discover.split(), *overrides).out
    assert used == [Cpinn(net_u=NetU(hidden=[6]), net_g=NetU(), **QUICK)]

    np.savez("a.npz", x=X / 10, t=T, u=U)
    Equation(terms={"u_xx": 1}).save("model.json")
    predict = "pde predict model.json a.npz --at 0.7 --predictor netu-rp --set net_rp.delays=3"
    assert svpen(*predict.split(), *overrides).status == 0
    assert (used[-1].net_rp.delays, used[-1].buffer.share) == (3, 1)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("discover --example heat --set rounds=2", "--method cpinn"),
        ("discover --example heat --method cpinn --set round=2", "rounds"),
        ("discover --example heat --method cpinn --set net_u=cnn", "net-u"),
        ("discover --example heat --method cpinn --geometry sphere", "not serve geometry"),
        ("discover --example heat --method cpinn --noise 0.1", "not serve noise"),
        ("discover --example heat --medium layers", "fixed sensors"),
        ("predict model.json a.csv --at 1 --set rounds=2", "--predictor"),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(svpen, command, message):
    Equation(terms={"u_xx": 1}).save("model.json")
    run = svpen("pde", *command.split())
    assert run.status == 2 and message in run.err


def test_exit_statuses(svpen):
    assert svpen("pde", "discover", "--example", "heat", "--source", "none").status == 1
    for arguments in ([], ["absent.csv"], ["--example", "cold"]):
        assert svpen("pde", "discover", *arguments).status == 2


def test_dates_in_arrays_count_in_seconds():
    days = np.arange("1970-01-01", "1970-01-04", dtype="datetime64[D]")
    samples = Samples.of([0.0, 1.0], days, np.ones((2, 3)))
    assert (samples.t.max(), samples.units) == (2 * 86400, {"t": "s"})


def test_sensors_must_share_a_unit_but_may_have_their_depth_in_brackets(tmp_path):
    path, rows = tmp_path / "a.csv", "\n0,1.5,2\n1,2.5,3\n2,3.5,4\n"
    path.write_text("time,T (5 cm),T (10 cm)" + rows)
    assert read_samples(path).units == {"x": "cm"}
    path.write_text("time,p (psig),p (barg)" + rows)
    with pytest.raises(InputError, match="barg, psig"):
        read_samples(path, positions=[0, 1])


def test_a_row_counter_is_not_the_time(tmp_path):
    path = tmp_path / "a.csv"
    rows = [f"{j + 1},2024-03-15 12:0{j}:00,{','.join(map(str, U[:, j]))}" for j in range(5)]
    path.write_text("\n".join(["#,when,A,B,C", *rows]))
    assert_read(samples := read_samples(path, positions=X))
    assert samples.notes == ("The time is 'when'. Sensors: 'A' at 5, 'B' at 10, 'C' at 20.",)
    path.write_text("#,A,B,C\n1,5,6,7\n2,4,5,6\n3,5,4,3\n")
    with pytest.raises(InputError, match="count the rows"):
        read_samples(path, positions=X)


def test_a_second_coordinate_is_refused(tmp_path):
    (tmp_path / "a.csv").write_text("x,y,t,u\n0,0,0,1\n0,1,0,2\n1,0,1,3\n")
    with pytest.raises(InputError, match="'y' is a second space coordinate"):
        read_samples(tmp_path / "a.csv")


def test_a_loggers_placeholder_is_a_gap_unless_it_could_be_a_reading():
    u = U.copy()
    u[1, 2], u[2, 0] = -999, 9999
    samples = Samples.of(X, T, u)
    assert len(samples) == 13 and "2 readings of -999, 9999" in samples.notes[0]
    assert len(Samples.of(X, T, U + 989)) == 15
