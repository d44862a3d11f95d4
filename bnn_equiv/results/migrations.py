"""How a run goes on from work that other code has stored. No other module knows of older forms.

Every stored run bears the stamp of the code that made it. Under another stamp, what is finished
stays: records, draws, weights and annealing runs, each of which is right whatever plan made it.
The plan and the chains in flight are dropped, so the run tunes again. A change to the samplers or
the pilot therefore needs nothing here. One that renames a column, a stage or a part of the state
below must translate the old name, and `tests/releases` fails until it does.

A stored run also keeps the model that it was made with, even where the default has changed since.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from bnn_equiv import __version__
from bnn_equiv.config.model import POWER, hermite_coefficients
from bnn_equiv.config.sample import WITH_DATA, OwnDataOptions
from bnn_equiv.numerics.source import SOURCE

State = dict[str, Any]
"""What a checkpoint holds. `earlier` lists the plans of other stamps that have made records."""

STAMP = f"{__version__}+{SOURCE[:12]}"
"""A digest of the source needs nobody to notice that a change alters the draws."""
_FINISHED = "records", "earlier", "walk", "chains", "began", "halvings", "span", "fits"
KEEP_OLD_MODEL = "--no-intercept (intercept=False in Python)"


def as_made(options: Mapping[str, Any], fingerprints: Mapping[str, Any]) -> dict[str, Any]:
    """Give the options of a stored run. Before the option `intercept`, no GLM had one."""
    old = "intercept" not in options and has_offset(options, fingerprints)
    return {**options, "intercept": False} if old else dict(options)


def as_queued(options: Mapping[str, Any], fingerprints: Mapping[str, Any]) -> dict[str, Any]:
    """Give those of a task in Slurm's queue. Only one from before tables had defaults of their own
    leaves any of them out."""
    if "data" in options:
        plain = {name: OwnDataOptions.model_fields[name].default for name in WITH_DATA}
        options = plain | ({} if "p" in options else {"width_ratio": 1}) | dict(options)
    return as_made(options, fingerprints)


def with_chosen_noise(options: Mapping[str, Any], state: State) -> dict[str, Any]:
    """Give those of a checkpoint. `auto` once chose one noise, and did not sample it."""
    return {**options, "noise": state["noise"]} if "noise" in state else dict(options)


def has_offset(options: Mapping[str, Any], fingerprints: Mapping[str, Any]) -> bool:
    """Tell whether `intercept` may change the model of these described options. No code of the
    user's is run, so a function of theirs is taken to have a mean unless it is odd."""

    def has_mean(key: str) -> bool:
        if own := fingerprints.get(key):
            # It ends with three Gaussian means of asinh φ, and then three of Z asinh φ.
            return max(map(abs, own[-6:-3] or own)) > 1e-12 * max(map(abs, own[-6:]))
        if series := hermite_coefficients(options.get(key)):
            return any(series[:1] if _standard_arguments(options) else series[::2])
        return options.get(key) == "relu"

    biased = options.get("bias_variance", 0)
    biased = any(biased) if isinstance(biased, list) else bool(biased)
    of_glm = options.get("model", "glm") == "glm"
    return of_glm and (biased or has_mean("activation") or has_mean("teacher_activation"))


def _standard_arguments(options: Mapping[str, Any]) -> bool:
    """Whether the activation's arguments have the variance 1, at which each He_l has the mean 0."""
    scales = "gain", "prior_variance"
    ones = "depth", "temperature", *scales, *(f"teacher_{name}" for name in scales)
    return (
        all(options.get(key, 1) == 1 for key in ones)
        and not isinstance(options.get("teacher_p"), list)
        and options.get("inputs", "gaussian") in ("gaussian", "rademacher", "orthogonal")
        and options.get("covariance", POWER).startswith(POWER)
    )


def migrated(state: State) -> State:
    """Give the part of a stored state that this code can go on from."""
    if state.get("stamp") == STAMP:
        return state
    kept = {
        k: x for k, x in state.items() if k in _FINISHED or re.search(" annealed at | trial$", k)
    }
    if plan := state.get("plan"):
        datasets = len(state["records"]["datasets"]) if "records" in state else 0
        entry = plan | {"stamp": state.get("stamp"), "datasets": datasets}
        kept["earlier"] = [*state.get("earlier", []), entry]
    if walk := kept.get("walk"):
        for sums in (walk[name] for name in walk if name.endswith("predictor")):
            if sums[2].ndim == 1:  # The squares were not kept by batch.
                sums[2] = np.pad(sums[2][None], ((0, sums[1].shape[1] - 1), (0, 0)))
        if "acceptance" in (draws := walk["draws"]["kept"]):
            draws.setdefault("stretch", np.ones_like(draws["acceptance"]))
        no_draws = {"stride": 1, "kept": {"draw": []}}
        kept["walk"] = {"pointwise": no_draws} | walk | {"bookmarks": {}, "origin": walk["length"]}
    return kept | {"stamp": STAMP}


def state_of(plan: Mapping[str, Any]) -> State:
    """Turn a result's plan back into the state that `stamped` was given."""
    apart = {name: plan[name] for name in ("stamp", "earlier") if name in plan}
    return apart | {"plan": {name: x for name, x in plan.items() if name not in apart}}


def stamped(plan: Mapping[str, Any], state: State) -> dict[str, Any]:
    """Give the plan that a result shows. Its first `datasets` follow the `earlier` plans."""
    earlier = [each for each in state.get("earlier", []) if each["datasets"]]
    return {**plan, "stamp": STAMP} | ({"earlier": earlier} if earlier else {})


def earlier_alarms(plan: Mapping[str, Any], records: pd.DataFrame) -> Iterator[str]:
    """A new pilot does not vouch for the chains that made the old records."""
    # These need JAX, which opening a result does not.
    from bnn_equiv.diagnostics.checks import plan_alarms
    from bnn_equiv.sampling.schedule import Tuning

    for earlier in plan.get("earlier", []):
        stages = earlier.get("bayes", earlier).get("stages", {})
        tunings = {name: Tuning.from_dict(x) for name, x in stages.items()}
        for text in plan_alarms(records.iloc[: earlier["datasets"]], tunings):
            yield f"The first {earlier['datasets']} datasets follow an earlier plan. {text}"


def of_rows(plan: Mapping[str, Any], warnings: list[str]) -> list[str]:
    """Give the warnings of a stored `sample` that are about its own rows to predict on. An older
    result does not list them, and they are known by their words."""
    worded = [text for text in warnings if "each prediction" in text or "held-out rows" in text]
    return plan.get("warnings_of_rows", worded)
