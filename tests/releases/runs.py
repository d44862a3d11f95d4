"""Fixed-seed runs of every command, estimator and sampler. Release 57ac519 made each of them, and
`tests/data/release_57ac519.tar.xz` holds what it got. That file must never be made anew."""

import numpy as np

_ROWS = np.random.default_rng(0).normal(size=(12, 3))
_TABLE = _ROWS, 1.0 * (_ROWS[:, 0] + _ROWS[:, 1] ** 2 > 0.5)
_SMALL = {"d": 2, "p": 3, "n": 3, "noise": 0.3, "quiet": True}
_CHAINS = _SMALL | {"precision": "float64"}
_MANY = _CHAINS | {"datasets": 44}
_ONE = _CHAINS | {"keep_weights": 20, "target_se": 0.05, "target_rel_se": 0.02, "batch_size": 2}
_METHODS = "ridge,gamp,random-features,nngp,ntk,renormalised-kernel,erm,sgd,mean-field"

RUNS = {
    "gp": ("compare", _MANY),
    "gp_wide": ("compare", _MANY | {"d": 16, "p": 16, "n": 12, "datasets": 8, "t_nodes": 1}),
    "gp_joint": ("compare", _MANY | {"sampler": "rotation", "side_information": 1}),
    "gp_covariance": ("compare", _MANY | {"activation": "erf", "covariance": "power:1"}),
    "general": ("compare", _MANY | {"readout": "tanh"}),
    "general_deep": ("compare", _MANY | {"depth": 2}),
    "general_sites": ("error", _MANY | {"readout": "tanh", "sampler": "sites", "overlaps": True}),
    "annealing": ("compare", _MANY | {"readout": "probit"}),
    "annealing_errors": ("error", _MANY | {"readout": "probit", "estimator": "general"}),
    "tempering": ("compare", _MANY | {"readout": "abs", "datasets": 12}),
    "guided": ("error", _MANY | {"readout": "sign", "flip": 0.1, "datasets": 12}),
    "blocks": ("error", _MANY | {"activation": "sign"}),
    "crank": ("error", _MANY | {"activation": "sign", "second_layer": "ones"}),
    "mismatch": ("compare", _MANY | {"teacher_p": 5, "datasets": 12, "batch_size": 4}),
    "sample": ("sample", _ONE | {"test_points": 5}),
    "sample_table": (
        "sample",
        _ONE | {"d": 3, "n": 12, "data": _TABLE, "readout": "probit", "noise": "auto"},
    ),
    "train": ("train", _MANY | {"method": _METHODS, "steps": 50, "datasets": 8, "n": 6}),
    "train_mismatch": ("train", _MANY | {"teacher_p": 5, "datasets": 20, "batch_size": 4}),
    "gep": ("gep", {"d": 8, "datasets": 12, "quiet": True}),
    "theory": ("theory", {"alpha": [0.5, 2], "readout": "tanh", "depth": 2, "quiet": True}),
}
INTERRUPTED = "gp", "general", "annealing", "tempering", "mismatch", "sample", "train_mismatch"
"""The release also left a checkpoint of each of these, in the middle of its chains."""
