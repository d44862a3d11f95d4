"""One small regression problem. All runs on it share their compiled programs."""

import numpy as np
import pandas as pd

from tests.helpers import PLAIN

WIDTH, NOISE = 3, 0.2
OPTIONS = PLAIN | {
    "p": WIDTH,
    "activation": "linear",
    "noise": NOISE,
    "standardize": True,
    "quiet": True,
}
FLAGS = "--p", WIDTH, "--activation", "linear", "--noise", NOISE, "--standardize"
FLAGS += "--prior-variance", 1, "--bias-variance", 0
INPUTS = ["mass", "age", "dose"]


def _frames():
    rng = np.random.default_rng(7)
    z = rng.normal(size=(20, 3))
    frame = pd.DataFrame(z * [300, 10, 0.01] + [1000, 50, 0], columns=INPUTS)
    frame["y"] = 200 + 40 * (z @ [1, -0.5, 0.3] + 0.5 * rng.normal(size=20))
    return frame[:14].round(5), frame[14:].round(5)


TRAINING, HELD_OUT = _frames()


def write_tables(folder):
    paths = {"data": folder / "train.csv", "predict": folder / "test.csv"}
    for frame, path in zip((TRAINING, HELD_OUT), paths.values(), strict=True):
        frame.to_csv(path, index=False)
    return paths


def standardized():
    """x, y and x_new as the model sees them."""
    training, held_out = (
        (frame - TRAINING.mean()) / TRAINING.std(ddof=0) for frame in (TRAINING, HELD_OUT)
    )
    return training[INPUTS].to_numpy(), training["y"].to_numpy(), held_out[INPUTS].to_numpy()
