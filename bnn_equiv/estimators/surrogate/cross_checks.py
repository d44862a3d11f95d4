"""The plain estimators, run on the extended datasets as an independent check of the sharp one.

A smooth readout gets the terms of df/dt and their integral. Any other gets the annealed bounds.
"""

import numpy as np

from bnn_equiv.estimators.evidence import Bracket, log_weights
from bnn_equiv.estimators.outputs import ChainOutputs
from bnn_equiv.estimators.surrogate.stages import extended
from bnn_equiv.estimators.thermodynamic import path_rise, terms
from bnn_equiv.formulas.law import normal_entropy
from bnn_equiv.problems.cases import Points
from bnn_equiv.records.averaging import TERMS
from bnn_equiv.records.columns import Columns, detail, diagnostic

FORWARD, REVERSE = "forward", "reverse"
"""The roles of chains that are annealed for their log weight alone."""


def along_path(outputs: ChainOutputs, sharp: Columns) -> Columns:
    layout, chains, rows = outputs.layout, outputs.chains, extended(outputs.indices)
    columns: Columns = {}
    for node in layout.nodes:
        found = terms(chains[node], node.low) if rows.any() else dict.fromkeys(TERMS, np.empty(0))
        columns |= {detail(node.name, name): values for name, values in found.items()}
    (path,), miss = layout.path, np.empty(0)
    if rows.any():
        points = outputs.points(path)
        gap = -path_rise(chains[path], Points(*(x[rows] for x in points)), None)
        miss = gap - sharp["free_entropy_gap"][rows]
    columns[diagnostic(path.name, "plain", "free_entropy_gap")] = miss
    return outputs.padded(columns, rows)


def bounds(outputs: ChainOutputs, sharp: Columns) -> Columns:
    model, n, rows = outputs.problem.student, outputs.problem.n, extended(outputs.indices)
    columns: Columns = {}
    for end in outputs.layout.ends:
        lower = upper = control = np.empty(0)
        if rows.any():
            forward, reverse = (outputs.by_role[role][end] for role in (FORWARD, REVERSE))
            lower, upper = np.divide(Bracket.of(log_weights(forward), log_weights(reverse)), n)
            own = reverse.teacher["log_likelihood"] / n
            control = own + normal_entropy(model.noise) if model.additive else 0 * own
        name = f"{end.name}_free_entropy"
        columns |= {f"{name}_lower": lower - control, f"{name}_upper": upper - control}
        columns |= {detail(end.name, "forward"): lower, detail(end.name, "reverse"): upper}
        columns[diagnostic(end.name, "bracket")] = n * (upper - lower)
        columns[diagnostic(end.name, "plain_lower", name)] = lower - control - sharp[name][rows]
        columns[diagnostic(end.name, "plain_upper", name)] = upper - control - sharp[name][rows]
    return outputs.padded(columns, rows)
