"""Each command by its name."""

from typing import Any

from bnn_equiv.results.result import Result


def run_job(command: str, config: Any) -> Result:
    # Each imports only what it needs, as start-up is much of a short run.
    if command == "theory":
        from bnn_equiv.runs.theory import run_theory

        return run_theory(config)
    if command == "train":
        from bnn_equiv.runs.train import run_train

        return run_train(config)
    if command == "gep":
        from bnn_equiv.runs.gep import run_gep

        return run_gep(config)
    if command == "sample":
        from bnn_equiv.runs.sample import run_sample

        return run_sample(config)
    from bnn_equiv.runs.compare import run_comparison

    return run_comparison(command, config)
