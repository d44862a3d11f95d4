"""Whether the standard errors of `sample` hold over seeds, on one dataset whose answer is known:
scripts/python scripts/calibrate_sample.py linear --seeds 200"""

import argparse

import numpy as np
from scipy import special

import bnn_equiv
from tests.channel_oracles import additive, binary
from tests.helpers import PLAIN
from tests.sample import exact

NOISE, WIDTH = 0.1, 3
LAWS = {
    "linear": additive(lambda s: 2 * s, NOISE),
    "abs": additive(np.abs, NOISE),
    "probit": binary(lambda s: special.ndtr(s / np.sqrt(NOISE))),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=LAWS)
    parser.add_argument("--seeds", type=int, default=200)
    case, seeds = vars(parser.parse_args()).values()

    if case == "linear":
        x, y, x_new = exact.tiny_dataset(LAWS[case], n=24, rows=8)
        known, model = exact.linear_network(x, y, x_new, WIDTH, NOISE), {"activation": case}
    else:
        x, y, x_new = exact.tiny_dataset(LAWS[case], rows=8)
        known = exact.brute_force(x, y, x_new, WIDTH, LAWS[case], draws=2_000_000)
        model = {"readout": case}
    options = PLAIN | model | {"p": WIDTH, "noise": NOISE, "keep_weights": 64, "quiet": True}
    means, unreliable = np.array([each.value for each in known.means]), 0
    scores: dict[str, list] = {"ln Z": [], "predictions": [], "from stored weights": []}
    for seed in range(seeds):
        result = bnn_equiv.sample(data=(x, y), predict=x_new, seed=seed, **options)
        if result.status != "ok":
            unreliable += 1
            print(f"seed {seed}: {result.warnings[0]}")
        log_z, later = result.estimates["log_evidence"], result.predict(x_new)
        mean, se = np.array([(each["mean"], each["se"]) for each in result.predictions]).T
        scores["ln Z"].append((log_z.value - known.log_evidence.value) / log_z.se)
        scores["predictions"].append((mean - means) / se)
        scores["from stored weights"].append((later["mean"] - means) / later["se"])
    print(f"unreliable: {unreliable} of {seeds}")
    for name, values in scores.items():
        z = np.array(values)
        print(
            f"{name}: covered {np.mean(abs(z) <= 1.96):.1%}; error over standard error has mean "
            f"{z.mean():.2f}, rms {np.sqrt(np.mean(z**2)):.2f}, most {abs(z).max():.1f}"
        )


if __name__ == "__main__":
    main()
