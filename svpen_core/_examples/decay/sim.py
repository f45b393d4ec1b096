import numpy as np


def simulate(t: np.ndarray, rate: float, amplitude: float, offset: float) -> np.ndarray:
    return amplitude * np.exp(-rate * t) + offset
