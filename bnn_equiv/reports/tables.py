"""The table of each command, as the blocks of lines that stand between its title and its status."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from bnn_equiv.config.sampling import GIVEN, OVERLAPS, PRIOR, TEACHER
from bnn_equiv.data.sheet import listed
from bnn_equiv.records.averaging import TERMS, Estimate
from bnn_equiv.records.columns import of_start, side_names
from bnn_equiv.reports import extensive
from bnn_equiv.reports.text import (
    GEP_LABELS,
    columns,
    interval,
    is_matched,
    listed_widths,
    predictors,
    span,
    with_error,
)
from bnn_equiv.results.result import Result

HEADS = {TEACHER: "from the teacher", PRIOR: "from the prior", GIVEN: "from given weights"}


def named_starts(result: Result) -> list[str]:
    """List the starts of a result of `error`. With `auto` it has none."""
    return [start for start in HEADS if of_start(start) in result.diagnostics]


def by_start(result: Result) -> Iterator[list[str]]:
    starts, estimates = named_starts(result), result.estimates
    prefix, rows = f"{of_start(starts[0])}_", [["", *map(HEADS.__getitem__, starts)]]
    for name in [each.removeprefix(prefix) for each in estimates if each.startswith(prefix)]:
        found = [estimates[of_start(start, name)] for start in starts]
        rows.append([name, *map(with_error, found)])
        rows += [["  95% interval", *map(interval, found)]] if name == "error" else []
    yield columns(rows)
    yield [_verdict(result)]

    tuning = result.plan["stages"]["network"]
    lengths = "{warmup} transitions of warm-up and {draws} draws".format(**tuning)
    mixing = "acceptance {acceptance:.2f}, R-hat {rhat:.3f}, {ess:.0f} effective draws each"
    yield [
        f"{result.plan['chains']} chains from each start make {lengths}",
        *(f"  {HEADS[x]}: {mixing.format(**result.diagnostics[of_start(x)])}" for x in starts),
    ]


def _verdict(result: Result) -> str:
    if bayes := result.estimates.get("network_error"):
        return f"The starts agree, on a Bayes error of {bayes}."
    found = {1: "The starts agree", 2: "The starts lie on two branches"}
    count = int(result.diagnostics.get("starts", {}).get("branches", 0))
    return f"{found[count]}. No Bayes error is claimed." if count else "No Bayes error is claimed."


Blocks = Iterator[list[str]]
SHOWN_PREDICTIONS, SHOWN_INPUTS = 10, 20

_REASON, _GAP_TERMS = "gaps_left_out", ("lengths", "cubic", "kurtosis", "scale")
_COMPARE_LABELS = {
    "error": "Bayes error",
    "gibbs_error": "Gibbs error",
    "misclassification": "misclassification",
    "free_entropy": "free entropy",
    "free_entropy_lower": "  lower bound",
    "free_entropy_upper": "  upper bound",
    "free_entropy_variance": "  Var(ln Z/n)",
    "mutual_information": "mutual information",
}
_SAMPLE_LABELS = {
    "log_evidence": "ln Z of the network",
    "log_evidence_lower": "  lower bound",
    "log_evidence_upper": "  upper bound",
    "glm_log_evidence": "ln Z of the GLM",
    "glm_log_evidence_lower": "  lower bound",
    "log_bayes_factor": "ln Bayes factor",
    "noise": "chosen noise, in your units",
    "test_error": "held-out squared error",
    "test_misclassification": "held-out misclassification",
    "test_coverage": "held-out coverage of 95% intervals",
    "test_gibbs_error": "held-out Gibbs error",
    "test_bias": "  its bias",
    "test_variance": "  its variance",
    "test_log_likelihood": "held-out log-likelihood per row",
}
_THEORY_LABELS = {
    "overlap": "overlap",
    "overlap_self": "self overlap",
    "overlap_cross": "cross overlap",
    "error": "Bayes error",
    "misclassification": "misclassification",
    "training_error": "training error",
    "free_entropy": "free entropy",
    "mutual_information": "mutual information",
    "random_features_error": "error of random features",
    "random_features_free_entropy": "their free entropy",
}


def compare(result: Result) -> Blocks:
    if result.estimates and named_starts(result):
        yield from by_start(result)
    else:
        yield _gaps(result) if result.estimates else ["No estimates: too few datasets succeeded."]
        yield _intervals(result)
        yield _observables(result)
    if result.path:
        keys = "free_entropy", *(key for key in TERMS if any(key in p for p in result.path))
        rows = [[f"{p['t']:.3g}", *(with_error(p.get(key)) for key in keys)] for p in result.path]
        yield columns([["t", "f(t)", "df/dt", *TERMS[1:]][: 1 + len(keys)], *rows])
    if result.learning_curve:
        keys = "network_error", "error_gap", "network_free_entropy", "free_entropy_gap"
        curve = result.learning_curve
        rows = [[str(p["n"]), *(with_error(p.get(key)) for key in keys)] for p in curve]
        yield columns([["samples", "network's error", "gap", "network's f", "gap"], *rows])
    yield list(_limits(result.theory))
    plan, network = result.plan, result.diagnostics.get("network", {})
    # A plan of errors alone calls `annealing` by the name of `general`, whose errors it shares.
    asked = result.config.get("estimator", "auto")
    estimator = asked if asked != "auto" and is_matched(plan) else plan["estimator"]
    method = f"{plan['sampler']} sampler, {estimator} estimator"
    run = [f"run: {len(result.records)} datasets, {method}, {_hardware(result)}"]
    if "rhat" in network:
        mixing = "acceptance {acceptance:.2f}, R-hat {rhat:.3f}, {ess:.0f} effective draws each"
        run.append(f"  chains at t = 0: {mixing.format(**network)}")
    yield run


def _gaps(result: Result) -> list[str]:
    theory, matched = result.theory, is_matched(result.plan)
    heads = {"{}_gap": "predicted gap*", "{}": "replica limit"}
    heads = {key: head for key, head in heads.items() if key.format("error") in theory}
    rows = [["", "network", "GLM", "gap", *heads.values()]]
    for name, label in _COMPARE_LABELS.items():
        if f"network_{name}" in result.estimates:
            sides = map(result.estimates.get, (f"network_{name}", f"glm_{name}", f"{name}_gap"))
            cells = *map(with_error, sides), *(_cell(theory, key.format(name)) for key in heads)
            rows.append([label if matched else label.removeprefix("Bayes "), *cells])
    if not matched:
        return [*columns(rows), _teachers(result.config)]
    return columns(rows) + _about_gaps([theory])


def _about_gaps(points: Sequence[Mapping[str, Any]]) -> list[str]:
    """Mark the predicted gaps as what they are, and say why any are missing."""
    reasons = dict.fromkeys(point[_REASON] for point in points if _REASON in point)
    if not any("error_gap" in point for point in points):
        return [f"No gap is predicted: {reason}." for reason in reasons]
    missing = [f"Some gaps are not predicted: {reason}." for reason in reasons]
    return ["* to first order in 1/d, from a heuristic formula", *missing]


def _intervals(result: Result) -> list[str]:
    rows, known = (
        [["95% intervals", "network", "GLM", "gap"]],
        result.intervals.get("estimates", ()),
    )
    for name in "error", "misclassification", "free_entropy":
        if side_names(name)[0] in known:
            cells = (interval(result.estimates[key]) for key in side_names(name))
            rows.append([name.replace("_", " "), *cells])
    return columns(rows) if rows[1:] else []


def _teachers(config: dict[str, Any]) -> str:
    student = config["student_model"]
    if (teacher := config.get("teacher_model", student)) == student:
        return "Each learns from a teacher of its own kind."
    return f"Both learn from the labels of one {'GLM' if teacher == 'glm' else teacher}."


def _limits(theory: Mapping[str, Any]) -> Iterator[str]:
    known = [f"{k} = {theory[k]:.6g}" for k in ("rho", "epsilon", "overlap") if k in theory]
    yield f"theory: {', '.join(known)}"
    if theory.get("gamp_overlap", theory.get("overlap")) != theory.get("overlap"):
        yield f"  GAMP stops at another branch, with the error {theory['gamp_error']:.6g}"
    if "random_features_error" in theory:
        yield f"  limit of the network's error: {theory['random_features_error']:.6g}"
    if "noiseless_overlap_self" in theory:
        own, cross = theory["noiseless_overlap_self"], theory["noiseless_overlap_cross"]
        yield f"  limit of the noiseless committee: overlaps {own:.4f} and {cross:.4f}"
    yield from extensive.beside(theory)
    if bounds := _bounds(theory, [theory]):
        yield f"  proved: {bounds}"


def gep(result: Result) -> Blocks:
    yield columns([[GEP_LABELS[name], str(each)] for name, each in result.estimates.items()])
    yield [f"run: {len(result.records)} networks, {result.plan['test_points']} inputs each"]


def sample(result: Result) -> Blocks:
    config, plan, chains = result.config, result.plan, result.diagnostics["network"]
    noises = result.monte_carlo_se
    yield columns(
        [
            [
                _SAMPLE_LABELS.get(k, k),
                str(x),
                f"Monte Carlo ± {noises[k]:.2g}" if k in noises else "",
            ]
            for k, x in result.estimates.items()
        ]
    )

    at_training = "data" in config and "predict" not in config
    rows = [["training row" if at_training else "row", "prediction", "spread"]]
    for k, each in enumerate(result.predictions[:SHOWN_PREDICTIONS]):
        rows.append([str(k), str(Estimate(each["mean"], each["se"])), f"{each['sd']:.3g}"])
    hidden = len(result.predictions[SHOWN_PREDICTIONS:])
    more = [f"... and {hidden:,} more, under predictions in the JSON"] if hidden else []
    yield columns(rows) + more

    work = f"{plan['chains']} chains of {plan['draws']} draws, {plan['sampler']} sampler"
    yield [
        *_inputs(result),
        f"run: {work}, {_hardware(result)}",
        f"  worst R-hat {chains['rhat']:.3f}, fewest effective draws {chains['ess']:.0f}",
        *([f"  predicted from {config['keep_weights']} stored draws"] if "from" in config else []),
    ]


def train(result: Result) -> Blocks:
    estimates, plan, on_table = result.estimates, result.plan, "data" in result.config
    kinds = {
        "error": "test error",
        "gibbs_error": "Gibbs error",
        "misclassification": "misclassification",
    }
    kinds |= {"excess": "excess over Bayes", "distance": "distance from it"}
    kinds[f"minus_{plan['methods'][0]}"] = f"less {predictors(plan)[plan['methods'][0]]}"
    of_any = {kind for kind in kinds for name in plan["methods"] if f"{name}_{kind}" in estimates}
    kinds = {kind: title for kind, title in kinds.items() if kind in {"error", *of_any}}
    rows = [["", *kinds.values(), "choices" if on_table else "median choices"]]
    for name, label in predictors(plan).items():
        found = result.diagnostics.get(name, {}) if name != "network" else {}
        choices = [f"{k} {found[k]:.3g}" for k in ("penalty", "learning_rate", "Q") if k in found]
        error, *others = (with_error(estimates.get(f"{name}_{kind}")) for kind in kinds)
        rows.append([label, error or "diverged", *others, ", ".join(choices)])
    yield columns(rows)
    yield _observables(result)
    limit = _cell(result.theory, "error")
    run = (
        f"run: {len(result.records)} {'test rows' if on_table else 'datasets'}, {_hardware(result)}"
    )
    theory = [f"theory: the GLM's limit is {limit}"] if limit else []
    yield [*theory, *extensive.beside(result.theory), *_inputs(result), run]


def _inputs(result: Result) -> list[str]:
    """List the table's columns that were inputs, if they have names."""
    names = result.plan.get("inputs")
    return [f"inputs: {listed(names, SHOWN_INPUTS)}"] if names else []


def theory(result: Result) -> Blocks:
    values, config, points = result.theory, result.config, [result.theory]
    if isinstance(values["alpha"], list):
        keys = values.keys() & {*result.records.columns, "branches", _REASON}
        points = [
            {key: values[key][k] for key in keys if values[key][k] is not None}
            for k in range(len(values["alpha"]))
        ]
    accuracies = [point["accuracy"] for point in points if "accuracy" in point]
    accuracy = [f"two quadratures agree to {max(*accuracies, 1e-12):.0e}"] if accuracies else []
    if config["model"] == "extensive":
        yield extensive.table(values, points) + accuracy
        return
    yield columns(_one_point(points[0]) if len(points) == 1 else _several_points(points))
    yield from _predicted_gaps(points)
    if "specialisation_alpha" in values:
        notes = [f"the units specialise above alpha = {values['specialisation_alpha']:.6g}"]
    else:
        notes = [f"rho = {values['rho']:.6g}, epsilon = {values['epsilon']:.6g}"]
        if bounds := _bounds(values, points):
            notes.append(f"proved at d = {config['d']}, p = {listed_widths(config['p'])}: {bounds}")
    yield notes + accuracy


def _one_point(point: dict[str, Any]) -> list[list[str]]:
    """Give each branch a column. Only the Bayes-optimal branch's error is a Bayes error."""
    branches, labels = point.get("branches", [point]), _THEORY_LABELS
    heads = ["limit"]
    if len(branches) > 1:
        labels = labels | {"error": "error"}
        heads = ["other" for _ in branches]
        best = [branch["overlap"] for branch in branches].index(point["overlap"])
        heads[0] = "GAMP"
        heads[best] = "Bayes-optimal" if best else "Bayes-optimal and GAMP"
    branches = [{k: x for k, x in point.items() if "features" in k} | each for each in branches]
    keys = [key for key in labels if any(key in branch for branch in branches)]
    rows = [[labels[key], *(_cell(branch, key) for branch in branches)] for key in keys]
    return [[f"alpha = {point['alpha']:.12g}", *heads], *rows]


def _several_points(points: list[dict[str, Any]]) -> list[list[str]]:
    labels = _THEORY_LABELS
    if any(point.get("gamp_overlap") != point.get("overlap") for point in points):
        labels = labels | {"gamp_overlap": "GAMP overlap", "gamp_error": "GAMP error"}
    keys = [key for key in labels if any(key in point for point in points)]
    rows = [[f"{point['alpha']:.12g}", *(_cell(point, key) for key in keys)] for point in points]
    return [["alpha", *(labels[key] for key in keys)], *rows]


def _predicted_gaps(points: list[dict[str, Any]]) -> Blocks:
    """Give one point's terms, or several points' gaps. A point that has no gap at these sizes
    still shows its coefficients."""
    labels = {f"{k}_gap": label for k, label in _COMPARE_LABELS.items()}
    labels = {k: x for k, x in labels.items() if any(f"{k}_coefficient" in p for p in points)}
    if len(points) == 1:
        heads = {"": "predicted gap*", "_coefficient": "times d"}
        heads = heads if "error_gap" in points[0] else {"_coefficient": "coefficient of 1/d"}
        heads |= {f"_{k}": k for k in _GAP_TERMS}
        rows = [[x, *(_cell(points[0], k + end) for end in heads)] for k, x in labels.items()]
        yield columns(rows and [["", *heads.values()], *rows]) + _about_gaps(points)
        return

    def table(head: str, ending: str, shown: list[dict[str, Any]]) -> list[str]:
        rows = [[f"{p['alpha']:.12g}", *(_cell(p, k + ending) for k in labels)] for p in shown]
        return columns(rows and [["alpha", *(f"{head} in {x}" for x in labels.values())], *rows])

    yield table("gap*", "", [p for p in points if "error_gap" in p]) + _about_gaps(points)
    beyond = [p for p in points if "error_gap_coefficient" in p and "error_gap" not in p]
    yield table("coefficient of 1/d", "_coefficient", beyond)


def _cell(values: Mapping[str, Any], key: str) -> str:
    """A predicted gap is shown to fewer digits than a limit, as it is only the first order."""
    return span(values, key, 4 if "_gap" in key else 6)


def _observables(result: Result) -> list[str]:
    own, estimates = {*result.config["observables"], *OVERLAPS}, result.estimates.items()
    return columns([[k, str(e)] for k, e in estimates if k.partition("[")[0] in own])


def _bounds(theory: Mapping[str, Any], points: Sequence[Mapping[str, Any]]) -> str:
    """State the proved rates that apply, over these points."""
    found = []
    for year in (year for year in (2023, 2025) if not theory[f"outside_{year}"]):
        rates = [point[f"rate_{year}"] for point in points]
        sizes = " to ".join(dict.fromkeys(f"{rate:.3g}" for rate in (min(rates), max(rates))))
        found.append(f"C * {sizes} (bound of {year})")
    return f"|gap in f| <= {' and '.join(found)}" if found else ""


def _hardware(result: Result) -> str:
    return (
        f"{result.plan['precision']} on {result.environment['device']['kind']}, "
        f"{result.timing['run_s']:.1f} s after {result.timing['compile_s']:.1f} s compiling"
    )
