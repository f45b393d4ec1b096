"""Networks on another device than the CPU. Without a GPU, torch's "meta" device stands in."""

import numpy as np
import pytest
import torch

from svpen_core import InputError, Problem, solve, train

TIMES = np.linspace(0, 4, 40)
CLEAN = 2.5 * np.exp(-1.3 * TIMES)


def problem(device):
    bounds = {"rate": (0.5, 3), "size": (1, 4)}
    return Problem(
        lambda rate, size: size * np.exp(-rate * TIMES), bounds, errors="norm", device=device
    )


@pytest.mark.parametrize(
    ("device", "message"), [("cuda", "no CUDA GPU"), ("gpu", "Unknown device"), ("meta", "cannot")]
)
def test_a_device_that_cannot_be_used_is_refused(device, message, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(InputError, match=message):
        solve(problem(device), CLEAN, solver="svpen")


@pytest.mark.parametrize("network", ["small", "mlp", {"use": "vgg13", "width": 1}], ids=str)
def test_no_tensor_is_left_on_the_cpu(network, monkeypatch, tmp_path):
    """Meta tensors hold no values, but refuse to mix with the CPU's or to become arrays."""
    fetched = []

    def fetch(tensor):
        fetched.append(tensor.device.type)
        return torch.full(tensor.shape, 0.5)

    monkeypatch.setattr(torch.Tensor, "cpu", fetch)
    monkeypatch.setattr(torch.Tensor, "item", lambda tensor: fetch(tensor).sum().tolist())
    settings = {"samples": 20, "epochs": 1, "error_estimator": True, "network": network}
    path = train(problem("meta"), tmp_path / "g1", **settings).path
    solver = {"use": "svpen", "iterations": 3, "cycle": 2, "delay": 1}
    assert solve(problem("meta"), CLEAN, solver=solver, estimator=path).iterations == 3
    assert set(fetched) == {"meta"}


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.parametrize("network", ["small", {"use": "vgg13", "width": 8}], ids=str)
def test_an_estimator_from_a_gpu_solves_on_either_device(network, tmp_path):
    path = train(problem("cuda"), tmp_path / "g1", samples=400, epochs=40, network=network).path
    for device in ("cuda", "cpu"):
        result = solve(problem(device), CLEAN, solver="svpen", estimator=path, threshold=0.005)
        assert result.verdict == "accepted"
