"""A sweep as plain text."""

from collections.abc import Iterator

from bnn_equiv.reports import markup
from bnn_equiv.results.sweep_result import SweepResult


def sweep_table(sweep: SweepResult) -> str:
    keys = dict.fromkeys(key for point in sweep.manifest.points for key in point.values)
    if "to_run" in sweep.plan:
        keys |= {key: None for key in ("d", "p", "n", "seed") if key in sweep.records}
    rows = markup.cells(sweep.records, list(keys) or ["point"])
    return "\n".join([markup.plain(rows), "", *_footer(sweep)])


def _footer(sweep: SweepResult) -> Iterator[str]:
    plan, states = sweep.plan, ", ".join(f"{n:,} {state}" for state, n in sweep.counts.items())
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
