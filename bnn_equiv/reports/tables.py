"""The table of each command: its title, its blocks of lines, and its status."""

from collections.abc import Iterator, Mapping
from typing import Any

from bnn_equiv.config.model import MODELS
from bnn_equiv.config.sample import OwnDataOptions
from bnn_equiv.config.sampling import GIVEN, OVERLAPS, PRIOR, TEACHER
from bnn_equiv.data.sheet import listed
from bnn_equiv.records.averaging import TERMS, Estimate
from bnn_equiv.records.columns import EXCESS, of_start, side_names
from bnn_equiv.reports import theory
from bnn_equiv.reports.quantities import is_matched, label_of, predictors
from bnn_equiv.reports.text import (
    cells,
    columns,
    joined,
    listed_widths,
    paragraphs,
    with_error,
)
from bnn_equiv.results.result import Result
from bnn_equiv.results.sweep import SweepResult

Paragraphs = Iterator[list[str]]
_STARTS = TEACHER, PRIOR, GIVEN
_MIXING = "acceptance {acceptance:.2f}, R-hat {rhat:.3f}, {ess:.0f} effective draws each"


def table(result: Result) -> str:
    if isinstance(result, SweepResult):
        return "\n".join(_sweep(result))
    blocks = {
        "compare": _compare,
        "error": _compare,
        "sample": _sample,
        "theory": theory.table,
        "train": _train,
        "gep": _gep,
    }[result.command]
    return f"{paragraphs([[title(result)], *blocks(result)])}\nstatus: {result.status}"


def title(result: Result) -> str:
    """Describe the problem in a line, and in a second what is unusual about it."""
    config = result.config
    if config.get("model") == "committee":
        return "committee machine, K = 2"
    gain = f" at gain {config['gain']:g}" if config["gain"] != 1 else ""
    functions = f"{config['activation']} activation{gain}"
    if result.command != "gep":
        flip = f", flip {config['flip']:g}" if config.get("flip") else ""
        functions = (
            f"noise {_shown(config['noise'])}, {functions}, {config['readout']} readout{flip}"
        )
    last = {
        "ones": "second layer of ones",
        "signs": "second layer of signs",
        "known": "known second layer",
    }.get(config["second_layer"], "")
    law = f"{config['weights']} weights" if config.get("weights", "gaussian") != "gaussian" else ""
    if config.get("model") == "perceptron":
        return joined(f"perceptron: {functions.replace(' linear activation,', '')}", law)
    if config.get("model") == "extensive":
        limit = f"limit at n ~ d²: p/d = {config['width_ratio']:g}"
        return joined(limit, functions, last, law, _unusual(config))
    if result.command == "theory":
        return joined(f"GLM limit: {functions}", _unusual(config))
    sizes = f"d = {config['d']}, p = {listed_widths(config['p'])}"
    samples = "" if result.command == "gep" else f"n = {config['n']}"
    return joined(joined(sizes, samples, functions, last), _unusual(config), by="\n")


def _unusual(config: Mapping[str, Any]) -> str:
    """List what sets the problem apart from the plain one, besides its sizes and functions."""
    found = [f"{config['depth']} hidden layers"] if config.get("depth", 1) > 1 else []
    of_inputs = "inputs", "covariance", "components", "separation"
    of_student = (
        "side_information",
        "student_model",
        "prior_variance",
        "bias_variance",
        "temperature",
    )
    for name, field in OwnDataOptions.by_name().items():
        extra = name in of_inputs + of_student or name.startswith("teacher_")
        if extra and (value := config.get(name, field.default)) != field.default:
            found.append(f"{name.replace('_', ' ')} {_shown(value)}")
    return ", ".join(found)


def _shown(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else listed_widths(value)


def _compare(result: Result) -> Paragraphs:
    if result.estimates and named_starts(result):
        yield from _by_start(result)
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
    yield list(theory.limits(result.theory))
    plan, network = result.plan, result.diagnostics.get("network", {})
    # A plan of errors alone calls `annealing` by the name of `general`, whose errors it shares.
    asked = result.config.get("estimator", "auto")
    estimator = asked if asked != "auto" and is_matched(result) else plan["estimator"]
    method = f"{plan['sampler']} sampler, {estimator} estimator"
    run = f"run: {len(result.records)} datasets, {method}, {_hardware(result)}"
    yield [run, f"  chains at t = 0: {_MIXING.format(**network)}"] if "rhat" in network else [run]


def _gaps(result: Result) -> list[str]:
    values, matched = result.theory, is_matched(result)
    heads = {"_gap": "predicted gap*", "": "replica limit"}
    heads = {ending: head for ending, head in heads.items() if f"error{ending}" in values}
    rows = [["", "network", "GLM", "gap", *heads.values()]]
    entropies = (f"free_entropy{ending}" for ending in ("", "_lower", "_upper", "_variance"))
    for name in "error", "gibbs_error", "misclassification", *entropies, "mutual_information":
        if f"network_{name}" in result.estimates:
            label = label_of(name).row if matched else label_of(name).row.removeprefix("Bayes ")
            sides = (with_error(result.estimates.get(key)) for key in side_names(name))
            rows.append([label, *sides, *(theory.cell(values, name + ending) for ending in heads)])
        if name == "error" and (excess := result.estimates.get(EXCESS)):
            own = [str(excess) * (result.config["student_model"] == x) for x in MODELS]
            rows.append(["  above Bayes", *own, "", *[""] * len(heads)])
    return columns(rows) + (theory.about_gaps([values]) if matched else [_teachers(result.config)])


def _intervals(result: Result) -> list[str]:
    known = result.intervals.get("estimates", ())
    rows = [
        [name.replace("_", " "), *(_interval(result.estimates[key]) for key in side_names(name))]
        for name in ("error", "misclassification", "free_entropy")
        if f"network_{name}" in known
    ]
    return columns(rows and [["95% intervals", "network", "GLM", "gap"], *rows])


def _interval(estimate: Estimate) -> str:
    """Show the 95% interval to as many places as the value."""
    if not (estimate.se and estimate.interval):
        return "exact"
    return " to ".join(str(Estimate(x, estimate.se)).partition(" ")[0] for x in estimate.interval)


def _teachers(config: dict[str, Any]) -> str:
    student = config["student_model"]
    if (teacher := config.get("teacher_model", student)) == student:
        return "Each learns from a teacher of its own kind."
    return f"Both learn from the labels of one {'GLM' if teacher == 'glm' else teacher}."


def named_starts(result: Result) -> dict[str, str]:
    """Label the starts of a result of `error`. With `auto` it has none."""
    starts = (start for start in _STARTS if of_start(start) in result.diagnostics)
    return {start: label_of(of_start(start, "error")).row for start in starts}


def _by_start(result: Result) -> Paragraphs:
    starts, estimates = named_starts(result), result.estimates
    prefix, rows = f"{of_start(next(iter(starts)))}_", [["", *starts.values()]]
    for name in [each.removeprefix(prefix) for each in estimates if each.startswith(prefix)]:
        found = [estimates[of_start(start, name)] for start in starts]
        rows.append([name, *map(with_error, found)])
        rows += [["  95% interval", *map(_interval, found)]] if name == "error" else []
    yield columns(rows)
    yield [_verdict(result)]

    tuning = result.plan["stages"]["network"]
    lengths = "{warmup} transitions of warm-up and {draws} draws".format(**tuning)
    yield [
        f"{result.plan['chains']} chains from each start make {lengths}",
        *(f"  {x}: {_MIXING.format(**result.diagnostics[of_start(k)])}" for k, x in starts.items()),
    ]


def _verdict(result: Result) -> str:
    if bayes := result.estimates.get("network_error"):
        return f"The starts agree, on a Bayes error of {bayes}."
    found = {1: "The starts agree", 2: "The starts lie on two branches"}
    count = int(result.diagnostics.get("starts", {}).get("branches", 0))
    return f"{found[count]}. No Bayes error is claimed." if count else "No Bayes error is claimed."


def _gep(result: Result) -> Paragraphs:
    yield columns([[label_of(name).row, str(each)] for name, each in result.estimates.items()])
    yield [f"run: {len(result.records)} networks, {result.plan['test_points']} inputs each"]


def _sample(result: Result, most: int = 10) -> Paragraphs:
    """Only the first `most` predictions are shown."""
    config, plan, chains = result.config, result.plan, result.diagnostics["network"]
    noises = {name: f"Monte Carlo ± {se:.2g}" for name, se in result.monte_carlo_se.items()}
    own, estimates = _observed(result), result.estimates.items()
    yield columns(
        [[k if k in own else label_of(k).row, str(x), noises.get(k, "")] for k, x in estimates]
    )

    at_training = "data" in config and "predict" not in config
    rows = [["training row" if at_training else "row", "prediction", "spread"]]
    for k, each in enumerate(result.predictions[:most]):
        rows.append([str(k), str(Estimate(each["mean"], each["se"])), f"{each['sd']:.3g}"])
    hidden = len(result.predictions[most:])
    more = [f"... and {hidden:,} more, under predictions in the JSON"] if hidden else []
    yield columns(rows) + more

    work = f"{plan['chains']} chains of {plan['draws']} draws, {plan['sampler']} sampler"
    yield [
        *_inputs(result),
        f"run: {work}, {_hardware(result)}",
        f"  worst R-hat {chains['rhat']:.3f}, fewest effective draws {chains['ess']:.0f}",
        *([f"  predicted from {config['keep_weights']} stored draws"] if "from" in config else []),
    ]


def _train(result: Result) -> Paragraphs:
    estimates, plan, on_table = result.estimates, result.plan, "data" in result.config
    kinds = {
        "error": "test error",
        "gibbs_error": "Gibbs error",
        "misclassification": "misclassification",
    }
    kinds |= {"excess": "excess over Bayes" if is_matched(result) else "excess over it"}
    kinds |= {"distance": "distance from it"} if plan.get("scored_by") != "distance" else {}
    kinds[f"minus_{plan['methods'][0]}"] = f"less {predictors(result)[plan['methods'][0]]}"
    of_any = {kind for kind in kinds for name in plan["methods"] if f"{name}_{kind}" in estimates}
    kinds = {kind: title for kind, title in kinds.items() if kind in {"error", *of_any}}
    rows = [["", *kinds.values(), "choices" if on_table else "median choices"]]
    for name, label in predictors(result).items():
        found = result.diagnostics.get(name, {}) if name != "network" else {}
        tuned = "penalty", "learning_rate", "Q", "noise"
        choices = [f"{k} {found[k]:.3g}" for k in tuned if k in found]
        error, *others = (with_error(estimates.get(f"{name}_{kind}")) for kind in kinds)
        rows.append([label, error or "diverged", *others, ", ".join(choices)])
    yield columns(rows)
    yield _observables(result)
    error, rows_are = theory.cell(result.theory, "error"), "test rows" if on_table else "datasets"
    yield [
        *([f"theory: the GLM's limit is {error}"] if error else []),
        *theory.extensive_limits(result.theory),
        *_inputs(result),
        f"run: {len(result.records)} {rows_are}, {_hardware(result)}",
    ]


def _inputs(result: Result) -> list[str]:
    """List the table's columns that were inputs, if they have names."""
    names = result.plan.get("inputs")
    return [f"inputs: {listed(names, most=20)}"] if names else []


def _observed(result: Result) -> list[str]:
    """List the estimates that are shown under their keys: observables, overlaps and starts."""
    own, starts = {*result.config.get("observables", ()), *OVERLAPS}, tuple(map(of_start, _STARTS))
    return [k for k in result.estimates if k.partition("[")[0] in own or k.startswith(starts)]


def _observables(result: Result) -> list[str]:
    return columns([[key, str(result.estimates[key])] for key in _observed(result)])


def _hardware(result: Result) -> str:
    return (
        f"{result.plan['precision']} on {result.environment['device']['kind']}, "
        f"{result.timing['run_s']:.1f} s after {result.timing['compile_s']:.1f} s compiling"
    )


def _sweep(sweep: SweepResult) -> Iterator[str]:
    plan, states = sweep.plan, ", ".join(f"{n:,} {state}" for state, n in sweep.counts.items())
    keys = dict.fromkeys(key for point in sweep.manifest.points for key in point.values)
    if "to_run" in plan:
        keys |= {key: None for key in ("d", "p", "n", "seed") if key in sweep.records}
    yield from [*columns(cells(sweep.records, list(keys) or ["point"])), ""]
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
