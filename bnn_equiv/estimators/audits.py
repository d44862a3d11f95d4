"""The diagnostics in a dataset's record, as columns named `stage/name`."""

import numpy as np

from bnn_equiv.diagnostics import mixing, modes, nishimori
from bnn_equiv.estimators.harvest import Columns, Harvest
from bnn_equiv.problems.stages import Stage


def diagnostic_columns(harvest: Harvest) -> Columns:
    columns: Columns = {}
    for stage, replicas in harvest.from_teacher.items():
        found = mixing.movement(replicas.summary, replicas.schedule)
        matched = harvest.experiment.problem.matched
        found |= nishimori.nishimori(replicas) if matched else _among_themselves(harvest, stage)
        if stage.audit_only:
            found = harvest.padded(found, harvest.audits)
        if stage in harvest.from_prior:
            rows = harvest.layout.from_prior(stage, harvest.indices)
            found |= harvest.padded(_audit(harvest, stage, rows), rows)
        columns |= {f"{stage.name}/{name}": values for name, values in found.items()}
    return columns


def _among_themselves(harvest: Harvest, station: Stage) -> Columns:
    """Chains that all come from the prior."""
    replicas = harvest.from_teacher[station]
    columns = mixing.mixing((replicas.summary,))
    if station not in harvest.layout.nodes:
        tau = harvest.autocorrelation_times[station]
        columns[f"split:{station.name}_error"] = modes.between_modes(replicas, tau)
    return columns


def _audit(harvest: Harvest, station: Stage, rows: np.ndarray) -> Columns:
    """The chains from the teacher against those from the prior."""
    own, prior = harvest.from_teacher[station], harvest.from_prior[station]
    own = own.select(rows[harvest.audits] if station.audit_only else rows)
    columns = mixing.mixing((own.summary, prior.summary)) | {"start": nishimori.start(own, prior)}
    if station in harvest.layout.nodes:
        return columns
    tau = harvest.autocorrelation_times[station]
    columns[f"split:{station.name}_error"] = modes.in_error(own, prior, tau)
    if station == harvest.layout.network and harvest.observables:
        shifts, apart = modes.in_observables(own, prior, tau)
        for k, label in enumerate(harvest.observables):
            columns[f"start:{label}"] = shifts[:, k]
            columns[f"split:{label}"] = shifts[:, k] * apart[:, k]
    return columns
