"""How a run goes on from work that other code has stored. No other module knows of older forms.

Every stored run bears the stamp of the code that made it. Under another stamp, what is finished
stays: records, draws, weights and annealing runs, each of which is right whatever plan made it.
The plan and the chains in flight are dropped, so the run tunes again. A change to the samplers or
the pilot therefore needs nothing here. One that renames a column, a stage or a part of the state
below must translate the old name, and `tests/releases` fails until it does.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from bnn_equiv import __version__
from bnn_equiv.diagnostics.checks import plan_alarms
from bnn_equiv.numerics.programs import SOURCE
from bnn_equiv.sampling.adaptation import Tuning

State = dict[str, Any]
"""What a checkpoint holds. `earlier` lists the plans of other stamps that have made records."""

STAMP = f"{__version__}+{SOURCE[:12]}"
"""A digest of the source needs nobody to notice that a change alters the draws."""
_FINISHED = "records", "earlier", "walk", "halvings", "noise", "span", "fits"


def migrated(state: State) -> State:
    """Give the part of a stored state that this code can go on from."""
    if state.get("stamp") == STAMP:
        return state
    kept = {k: x for k, x in state.items() if k in _FINISHED or " annealed at " in k}
    if plan := state.get("plan"):
        datasets = len(state["records"]["datasets"]) if "records" in state else 0
        entry = plan | {"stamp": state.get("stamp"), "datasets": datasets}
        kept["earlier"] = [*state.get("earlier", []), entry]
    if walk := kept.get("walk"):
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
