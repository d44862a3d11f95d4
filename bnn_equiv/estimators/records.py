"""From the chains of some datasets to their records: one row each, one column a quantity.

The mean of a column over the datasets is the estimate of the same name. Columns that only audited
datasets have are NaN elsewhere. `stage/name` columns are diagnostics.
"""

import numpy as np
import pandas as pd

from bnn_equiv.estimators import general, gp, mismatch
from bnn_equiv.estimators.audits import diagnostic_columns
from bnn_equiv.estimators.classification import misclassification
from bnn_equiv.estimators.evidence import WIDE, Bracket, log_weights
from bnn_equiv.estimators.harvest import Columns, Harvest, sides
from bnn_equiv.formulas.law import normal_entropy
from bnn_equiv.records.averaging import TERMS


def make_records(harvest: Harvest) -> pd.DataFrame:
    # A chain that overflowed leaves non-finite records, which the checks report.
    with np.errstate(invalid="ignore", over="ignore"):
        estimates = _matched if harvest.experiment.problem.matched else mismatch.estimates
        columns = {"audited": harvest.audits} | estimates(harvest)
        columns |= observable_columns(harvest) | diagnostic_columns(harvest)
    return pd.DataFrame(columns, index=pd.Index(harvest.indices, name="dataset"))


def _matched(harvest: Harvest) -> Columns:
    columns = _errors(harvest)
    if harvest.layout.path:
        columns |= _free_entropies(harvest) | _terms(harvest)
    return columns | (_evidences(harvest) if harvest.layout.anneals else {})


def _errors(harvest: Harvest) -> Columns:
    """A posterior draw is as far from the mean as the teacher is, so the Gibbs error has twice
    the Bayes error's excess over the floor."""
    layout, model, chains = harvest.layout, harvest.model, harvest.from_teacher
    if layout.glm is None:
        glm, network = harvest.unsampled_glm("error"), chains[layout.network]
        if harvest.uses_process:
            gap = harvest.process[layout.network]["error_gap"]
            gap = gap + gp.error_remainder(network, harvest.slopes["network"]["monitor"])
        else:
            gap = model.noise + general.error_parts(network, {})["excess"] - glm
        return sides("error", glm, gap) | sides("gibbs_error", 2 * glm - model.noise, 2 * gap)

    both = chains[layout.glm], chains[layout.network]
    parts = [
        general.error_parts(chains[s], harvest.slopes.get(s.name, {}))
        for s in (layout.glm, layout.network)
    ]
    floor = model.noise if model.additive else np.array([each["floor"] for each in parts])
    excess = np.array([each["excess"] for each in parts])
    found, spreads = {"error": floor + excess, "gibbs_error": floor + 2 * excess}, {}
    if model.classifies:
        rates, spread = zip(*(misclassification(each, model) for each in both), strict=True)
        found["misclassification"] = np.array(rates)
        spreads = {"glm/guess_noise": spread[0], "network/guess_noise": spread[1]}
    columns: Columns = {}
    for quantity, (glm, network) in found.items():
        columns |= sides(quantity, glm, network - glm)
    return columns | spreads


def _evidences(harvest: Harvest) -> Columns:
    """The teacher's own log-likelihood gives the information and, where its mean is known, takes
    most of the label noise out of f."""
    model, n = harvest.model, harvest.experiment.problem.n
    columns: Columns = {}
    free_entropy, information = {}, {}
    for stage, forward in harvest.forward.items():
        name, chains = stage.name, harvest.from_teacher[stage]
        bracket = Bracket.of(forward, log_weights(chains))
        (lower, upper), value = bracket, bracket.value
        own = chains.teacher["log_likelihood"]
        control = own + n * normal_entropy(model.noise) if model.additive else 0
        free_entropy[name], information[name] = (value - control) / n, (own - value) / n
        if stage in harvest.layout.nodes:
            columns[f"{name}.free_entropy"] = free_entropy[name]
        else:
            columns[f"{name}_free_entropy_lower"] = (lower - control) / n
            columns[f"{name}_free_entropy_upper"] = (upper - control) / n
            columns |= {f"{name}.forward": lower / n, f"{name}.reverse": upper / n}
        doubt = np.maximum(upper - lower - WIDE, 0) / (2 * n)
        columns |= {f"{name}/bracket": upper - lower, f"{name}/doubt": doubt}
    for quantity, each in ("mutual_information", information), ("free_entropy", free_entropy):
        columns = sides(quantity, each["glm"], each["network"] - each["glm"]) | columns
    return columns


def _free_entropies(harvest: Harvest) -> Columns:
    layout, model, chains = harvest.layout, harvest.model, harvest.from_teacher
    entropy = normal_entropy(model.noise)
    if layout.cooling:
        steps = [general.information_rise(chains[s], harvest.points(s)) for s in layout.cooling]
        glm = -entropy - np.sum(steps, axis=0)
    else:
        glm = harvest.unsampled_glm("free_entropy")

    if harvest.uses_process:
        rises = [
            gp.path_rise(chains[s], harvest.points(s), harvest.slopes[s.name]["delta"])
            for s in layout.path
        ]
        base = [harvest.process[s]["free_entropy_gap"] for s in (layout.network, *layout.nodes)]
    else:
        slopes = harvest.slopes.get("path", {}).get("slope")
        rises = [general.path_rise(chains[s], harvest.points(s), slopes) for s in layout.path]
        base = [np.zeros_like(glm)] * len(rises)
    gaps = np.array(base) - np.cumsum(rises[::-1], axis=0)[::-1]
    return (
        sides("free_entropy", glm, gaps[0])
        | sides("mutual_information", -glm - entropy, -gaps[0])
        | {
            f"{s.name}.free_entropy": glm + gap
            for s, gap in zip(layout.nodes, gaps[1:], strict=True)
        }
    )


def _terms(harvest: Harvest) -> Columns:
    columns: Columns = {}
    for node in harvest.layout.nodes:
        if not harvest.audits.any():
            terms = dict.fromkeys(TERMS, np.empty(0))
        elif harvest.uses_process:
            process = {name: x[harvest.audits] for name, x in harvest.process[node].items()}
            slopes = harvest.slopes[node.name]["delta"]
            terms = gp.terms(harvest.from_teacher[node], node.low, harvest.model, process, slopes)
        else:
            terms = general.terms(harvest.from_teacher[node], node.low)
        columns |= {f"{node.name}.{name}": values for name, values in terms.items()}
    return harvest.padded(columns, harvest.audits)


def observable_columns(harvest: Harvest) -> Columns:
    if not harvest.observables:
        return {}
    network, centres = harvest.from_teacher[harvest.layout.network], harvest.observable_centres
    # The weights have mean 1, so any fixed centre is unbiased, and a near one adds little noise.
    means = centres + network.weight[:, None] * (network.mean("observables") - centres)
    return dict(zip(harvest.observables, means.T, strict=True))
