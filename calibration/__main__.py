"""Run random small models, and compare each with an oracle. It exits with 1 if a run is ok and yet
over five standard errors off. The same command goes on after an interruption."""

import argparse
import json
import multiprocessing
import os
import sys
from functools import partial
from pathlib import Path

from bnn_equiv.execution.hardware import cores
from bnn_equiv.results.files import replacing
from bnn_equiv.runs.budget import DEFAULT_SECONDS
from calibration import scores
from calibration.models import FAMILY


def main() -> int:
    parser = argparse.ArgumentParser("scripts/python -m calibration", description=__doc__)
    kinds = "ordinary models have no oracle, and only show how often a run is unreliable"
    parser.add_argument("--kind", choices=("small", "ordinary"), default="small", help=kinds)
    parser.add_argument("--models", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0, help="another seed draws other models")
    parser.add_argument("--time-limit", type=float, default=DEFAULT_SECONDS, help="of each run")
    parser.add_argument("--out", type=Path, default=Path("results/calibration"))
    options = parser.parse_args()
    folder = options.out / f"{options.kind}{options.seed}"
    folder.mkdir(parents=True, exist_ok=True)
    files = [folder / f"{number}.json" for number in range(options.models)]
    left = [number for number, file in enumerate(files) if not file.exists()]

    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Each core has a process.
    # A process ends after a few families, which frees their compiled programs.
    with multiprocessing.get_context("spawn").Pool(cores(), maxtasksperchild=3) as pool:
        measure = partial(scores.measure, options.kind, options.seed, time_limit=options.time_limit)
        for row in pool.imap_unordered(measure, left, chunksize=2 * FAMILY):
            with replacing(files[row["number"]]) as stream:
                stream.write(json.dumps(row).encode())
            print(f"{row['number']}: {row['status']}: {scores.line(row)}", file=sys.stderr)
    rows = [json.loads(file.read_bytes()) for file in files]
    print(scores.summary(rows))
    return int(bool(scores.far_off(rows)))


if __name__ == "__main__":
    sys.exit(main())
