"""The table of each command: its title, its blocks of lines, and its status."""

from collections.abc import Iterable, Iterator, Sequence

import pandas as pd

from bnn_equiv.config.sample import OwnDataOptions
from bnn_equiv.config.sampling import OVERLAPS
from bnn_equiv.data.sheet import listed
from bnn_equiv.records.averaging import TERMS, Estimate
from bnn_equiv.records.columns import EXCESS
from bnn_equiv.reports import theory
from bnn_equiv.reports.quantities import STARTS, is_matched, label_of, sides, starts_of
from bnn_equiv.reports.text import (
    Rows,
    Values,
    by_name,
    by_point,
    cell,
    columns,
    joined,
    paragraphs,
    sentences,
)
from bnn_equiv.results.result import Result
from bnn_equiv.results.sweep import SweepResult

Paragraphs = Iterator[list[str]]
_MIXING = "acceptance {acceptance:.2f}, R-hat {rhat:.3f}, {ess:.0f} effective draws each"
_SIDES = {"network_*": "network", "glm_*": "GLM", "*_gap": "gap"}
_SECOND_LAYERS = {
    "ones": "second layer of ones",
    "signs": "second layer of signs",
    "known": "known second layer",
}
_UNUSUAL = (
    *("inputs", "covariance", "components", "separation", "teacher_", "side_information"),
    *("student_model", "prior_variance", "bias_variance", "temperature"),
)
"""A title names the options that begin like these, unless they have their defaults."""
_HEADLINES = (
    *("network_error", "teacher_start_error", "prior_start_error", "given_start_error"),
    *("glm_error", "error_gap", "excess_error"),
    *("network_misclassification", "glm_misclassification", "misclassification_gap"),
    *("network_free_entropy", "free_entropy_gap", "log_evidence", "log_bayes_factor"),
    *("test_error", "test_gibbs_error", "test_misclassification"),
    *("preoutput_distance", "remainder_distance", "covariance_error"),
    *("theory_error", "theory_misclassification"),
    *("theory_perceptron_error", "theory_perceptron_gamp_error"),
)
"""A table of several results shows these, unless the user chooses."""
_NOT_OF_LEARNERS = "test_error", "excess_error", "theory_misclassification"


def table(result: Result) -> str:
    if isinstance(result, SweepResult):
        return "\n".join(_sweep(result))
    others = {"sample": _sample, "theory": theory.table, "train": _train, "gep": _gep}
    blocks = others.get(result.command, _compare)(result)
    return (
        f"{paragraphs([[title(result.config, result.command)], *blocks])}\nstatus: {result.status}"
    )


def title(config: Values, command: str) -> str:
    """Describe a problem in a line, and in a second what is unusual about it. Options that are not
    in `config` are left out."""
    if (model := config.get("model")) == "committee":
        return "committee machine, K = 2"
    usual = {name: field.default for name, field in OwnDataOptions.by_name().items()}
    given = {k: x for k, x in config.items() if x != usual.get(k)}
    activation = "{activation} activation" + " at gain {gain}" * ("gain" in given)
    functions = ["noise {noise}", activation, "{readout} readout"]
    functions += ["flip {flip}"] * ("flip" in given)
    last = _SECOND_LAYERS.get(config.get("second_layer", ""), "")
    sizes = ["d = {d}", "p = {p}" if "p" in config else "p/d = {width_ratio}"]
    samples = ["n = {n}"] if "n" in config else ["α = {alpha}", "n/d² = {quadratic_alpha}"]
    heading, parts = {
        "perceptron": ("perceptron: ", [x for x in functions if x != activation]),
        "extensive": ("limit at n ~ d²: ", ["p/d = {width_ratio}", *functions, last]),
        "glm": ("GLM limit: ", functions),
        "gep": ("", [*sizes, activation, last]),
    }.get(model or command, ("", [*sizes, *samples, *functions, last]))
    unusual = (f"{k.replace('_', ' ')} {{{k}}}" for k in usual if k.startswith(_UNUSUAL))
    second = joined(*sentences(given, "{weights} weights", "{depth} hidden layers", *unusual))
    return heading + joined(joined(*sentences(config, *parts)), second, by=", " if model else "\n")


def _compare(result: Result) -> Paragraphs:
    if not result.estimates:
        yield ["No estimates: too few datasets succeeded."]
    elif starts_of(result):
        yield from _by_start(result)
    else:
        yield from _gaps(result)
    heads = {"free_entropy": "f(t)", "df_dt": "df/dt"} | {key: key for key in TERMS[1:]}
    yield by_point("t", heads, ((f"{point['t']:.3g}", point) for point in result.path))
    heads = {"network_error": "network's error", "error_gap": "gap"}
    heads |= {"network_free_entropy": "network's f", "free_entropy_gap": "gap"}
    yield by_point("samples", heads, ((str(point["n"]), point) for point in result.learning_curve))
    yield list(theory.limits(result.theory))
    plan, network = result.plan, result.diagnostics.get("network", {})
    # A plan of errors alone calls `annealing` by the name of `general`, whose errors it shares.
    asked = result.config.get("estimator", "auto")
    estimator = asked if asked != "auto" and is_matched(result) else plan["estimator"]
    work = f"{len(result.records)} datasets, {plan['sampler']} sampler, {estimator} estimator"
    mixing = [f"  chains at t = 0: {_MIXING.format(**network)}"] if "rhat" in network else []
    yield [*_run(result, work), *mixing]


def _gaps(result: Result) -> Paragraphs:
    estimates, matched = result.estimates, is_matched(result)
    student = result.config.get("student_model", "network")
    entropies = (f"free_entropy{ending}" for ending in ("", "_lower", "_upper", "_variance"))
    names = "error", "excess", "gibbs_error", "misclassification", *entropies, "mutual_information"
    labels = {k: label_of(k).row for k in names if f"network_{k}" in estimates or k == "excess"}
    labels |= {} if matched else {"error": "error"}
    values = {f"theory_{k}": x for k, x in result.theory.items()} | estimates
    values[f"{student}_excess"] = estimates.get(EXCESS)
    heads = _SIDES | {"theory_*_gap": "predicted gap*", "theory_*": "replica limit"}
    if "perceptron_error" in result.theory:
        heads |= {"theory_*": "GLM's limit", "theory_perceptron_*": "perceptron's limit"}
    notes = theory.about_gaps([result.theory]) if matched else [_teachers(result.config, student)]
    yield by_name("", heads, labels, values) + notes

    known = result.intervals.get("estimates", ())
    shown = (k for k in ("error", "misclassification", "free_entropy") if f"network_{k}" in known)
    intervals = {key: _interval(each) for key, each in estimates.items()}
    yield by_name("95% intervals", _SIDES, {k: k.replace("_", " ") for k in shown}, intervals)
    yield columns(_observed(result))


def _interval(estimate: Estimate) -> str:
    """Show the 95% interval to as many places as the value."""
    if not (estimate.se and estimate.interval):
        return "exact"
    return " to ".join(str(Estimate(x, estimate.se)).partition(" ")[0] for x in estimate.interval)


def _teachers(config: Values, student: str) -> str:
    if (teacher := config.get("teacher_model", student)) == student:
        return "Each learns from a teacher of its own kind."
    return f"Both learn from the labels of one {'GLM' if teacher == 'glm' else teacher}."


def _by_start(result: Result) -> Paragraphs:
    starts, estimates, plan = starts_of(result), result.estimates, result.plan
    names = [k.removeprefix(f"{x}_") for x in starts for k in estimates if k.startswith(f"{x}_")]
    labels = {"error": "error", "95%": "  95% interval"} | {name: name for name in names}
    intervals = {f"{start}_95%": _interval(estimates[f"{start}_error"]) for start in starts}
    yield by_name("", {f"{k}_*": x for k, x in starts.items()}, labels, estimates | intervals)

    if bayes := estimates.get("network_error"):
        yield [f"The starts agree, on a Bayes error of {bayes}."]
    else:
        found = "", "The starts agree. ", "The starts lie on two branches. "
        branches = int(result.diagnostics.get("starts", {}).get("branches", 0))
        yield [f"{found[branches]}No Bayes error is claimed."]
    stage = plan["stages"]["network"]
    lengths = f"{stage['warmup']} transitions of warm-up and {stage['draws']} draws"
    yield [
        f"{plan['chains']} chains from each start make {lengths}",
        *(f"  {label}: {_MIXING.format(**result.diagnostics[k])}" for k, label in starts.items()),
    ]


def _gep(result: Result) -> Paragraphs:
    yield columns([[label_of(name).row, str(each)] for name, each in result.estimates.items()])
    yield [f"run: {len(result.records)} networks, {result.plan['test_points']} inputs each"]


def _sample(result: Result, most: int = 10) -> Paragraphs:
    """Only the first `most` predictions are shown."""
    config, plan, chains = result.config, result.plan, result.diagnostics["network"]
    noises = {name: f"Monte Carlo ± {se:.2g}" for name, se in result.monte_carlo_se.items()}
    own, estimates = dict(_observed(result)), result.estimates.items()
    yield columns(
        [[k if k in own else label_of(k).row, str(x), noises.get(k, "")] for k, x in estimates]
    )

    at_training = "data" in config and "predict" not in config
    heads = "prediction", "a label's sd", "Monte Carlo error"
    rows = [["training row" if at_training else "row", *heads]]
    for k, each in enumerate(result.predictions[:most]):
        mean, _, se = str(Estimate(each["mean"], each["se"])).partition(" ± ")
        rows.append([str(k), mean, f"{each['sd']:.3g}", se or "0"])
    hidden = len(result.predictions[most:])
    where = "in predictions.csv" if "out" in config else "under predictions in the JSON"
    yield columns(rows) + [f"... and {hidden:,} more, {where}"] * bool(hidden)

    work = f"{plan['chains']} chains of {plan['draws']} draws, {plan['sampler']} sampler"
    yield [
        *theory.network_limits(result.theory),
        *_run(result, work),
        f"  worst R-hat {chains['rhat']:.3f}, fewest effective draws {chains['ess']:.0f}",
        *([f"  predicted from {config['keep_weights']} stored draws"] if "from" in config else []),
    ]


def _train(result: Result) -> Paragraphs:
    first, on_table = result.plan["methods"][0], "data" in result.config
    absent = "test", "" if "bayes" in result.plan else "network"
    labels = {side: label for side, label in sides(result).items() if side not in absent}
    heads = {
        "*_error": "test error",
        "*_gibbs_error": "Gibbs error",
        "*_misclassification": "misclassification",
        "*_excess": "excess over Bayes" if is_matched(result) else "excess over it",
        "*_distance": "distance from it",
        f"*_minus_{first}": f"less {labels[first]}",
        "*_choices": "choices" if on_table else "median choices",
    }
    if result.plan.get("scored_by") == "distance":  # Then the excess is that distance.
        del heads["*_distance"]
    values = {f"{name}_error": "diverged" for name in labels} | result.estimates
    for name in result.plan["methods"]:
        found, tuned = result.diagnostics.get(name, {}), ("penalty", "learning_rate", "Q", "noise")
        values[f"{name}_choices"] = joined(*(f"{k} {found[k]:.3g}" for k in tuned if k in found))
    yield by_name("", heads, labels, values)
    yield columns(_observed(result))
    yield [
        *sentences(result.theory, "theory: the GLM's limit is {error}"),
        *theory.network_limits(result.theory),
        *_run(result, f"{len(result.records)} {'test rows' if on_table else 'datasets'}"),
    ]


def _observed(result: Result) -> list[tuple[str, str]]:
    """Give the estimates that are shown under their keys: observables, overlaps and starts."""
    own, estimates = {*result.config.get("observables", ()), *OVERLAPS}, result.estimates.items()
    return [(k, str(x)) for k, x in estimates if k.split("[")[0] in own or k.startswith((*STARTS,))]


def _run(result: Result, work: str) -> Iterator[str]:
    if names := result.plan.get("inputs"):
        yield f"inputs: {listed(names, most=20)}"
    device = f"{result.plan['precision']} on {result.environment['device']['kind']}"
    seconds = "{run_s:.1f} s after {compile_s:.1f} s compiling".format(**result.timing)
    yield f"run: {work}, {device}, {seconds}"


def of_several(records: pd.DataFrame, keys: Sequence[str], chosen: Sequence[str] = ()) -> Rows:
    """Return a heading, then for each row its keys, its main or `chosen` columns and its status."""
    shown = [name for name in dict.fromkeys(chosen or _HEADLINES) if name in records]
    if "zero_error" in records and not chosen:
        shown = [k for k in shown if k not in _NOT_OF_LEARNERS]
        shown += _of_learners(k for k in records if k not in _HEADLINES)
    if not chosen and all(name.startswith("theory_") for name in shown):
        shown += [name for name in ("theory_overlap", "theory_free_entropy") if name in records]
    rows = [[cell(row, k) for k in (*keys, *shown, "status")] for row in records.to_dict("records")]
    heads = [label_of(name).column for name in shown]
    if "theory_perceptron_error" in records:  # One unit's own limit is not its GLM's.
        heads = [head.replace("replica", "GLM's limiting") for head in heads]
    return [[*keys, *heads, "status"], *rows]


def of_differences(found: Sequence[Values]) -> list[str]:
    learners = _of_learners(k for each in found for k in each["estimates"] if k != "zero_error")
    names = "test_bias", "test_gibbs_error", "test_log_likelihood", *learners
    rows = [
        (joined("{x} = {from} to {to}".format(**x), x["series"]), x["estimates"]) for x in found
    ]
    return by_point("paired change", {name: label_of(name).column for name in names}, rows)


def _of_learners(keys: Iterable[str]) -> list[str]:
    """Pick the errors of `train`, with the network first and the baseline last."""
    errors = (k for k in keys if k.endswith("_error") and not k.startswith(("theory_", "test_")))
    return sorted(errors, key=lambda name: (name == "zero_error", not name.startswith("network_")))


def _sweep(sweep: SweepResult) -> Iterator[str]:
    plan, states = sweep.plan, ", ".join(f"{n:,} {state}" for state, n in sweep.counts.items())
    keys = dict.fromkeys(key for point in sweep.manifest.points for key in point.values)
    if "to_run" in plan:
        keys |= {key: None for key in ("d", "p", "n", "seed") if key in sweep.records}
    yield from [*columns(of_several(sweep.records, list(keys) or ["point"])), ""]
    if "script_text" in plan:
        yield plan["script_text"]
    yield f"{sweep.manifest.job} at {_count(len(sweep.records), 'point')}: {states}"
    if "to_run" in plan:
        work = f"would run {_count(plan['to_run'], 'point')}"
        if plan["shapes"]:
            work += f" of {_count(plan['shapes'], 'shape')}"
        if "tasks" in plan:
            work += f" in {_count(plan['tasks'], 'Slurm task')}"
        if plan["to_remove"]:
            work += f", and remove the work of {_count(plan['to_remove'], 'point')}"
        yield f"dry run: {work}"
        return
    if "job_id" in plan:
        tasks = _count(plan["tasks"], "task")
        yield f"submitted job {plan['job_id']} with {tasks}: {plan['script']}"
    elif "tasks" in plan:
        yield "submitted nothing: every point is finished or under way"
    yield f"status: {sweep.status}"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
