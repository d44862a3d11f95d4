"""`sample --from`: predictions from the weights that an earlier run stored."""

import time
from dataclasses import replace
from pathlib import Path

import pandas as pd

from bnn_equiv.commands.sample import draws
from bnn_equiv.commands.sample.inference import EACH_PREDICTION
from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.resolve import describe
from bnn_equiv.config.sample import SampleConfig
from bnn_equiv.results.folder import load, store
from bnn_equiv.results.forecast import OF_STUDENT, digest, forecast_from
from bnn_equiv.results.result import Result

_KEPT = "posterior", "sample_stats", "observed_data", "log_likelihood", "posterior_predictive"
_OF_ROWS = EACH_PREDICTION, "held-out rows"
"""A warning with these words is about the stored run's own rows to predict on."""


def replay(config: SampleConfig) -> Result:
    """The stored run's evidences, status and draws carry over; its weights do not."""
    started = time.monotonic()
    try:
        stored = load(str(config.stored))
    except ConfigError as error:
        raise ConfigError(error.reason, "from") from None
    if config.out is not None and _folder(config.out) == _folder(str(config.stored)):
        raise ConfigError("this would replace the stored weights; choose another", "out", "from")
    own = {name: getattr(config, name) for name in config.model_fields_set & {*OF_STUDENT}}
    forecast = forecast_from(stored, config.predict, **own)
    assert stored.draws is not None
    kept = {name: each for name, each in stored.estimates.items() if not name.startswith("test_")}
    scores, given = forecast.scores, describe(config)
    estimates = kept | scores.estimates
    chains = {name: stored.draws[name].to_dataset() for name in _KEPT if name in stored.draws}
    chains["posterior"] = chains["posterior"].drop_dims("row")
    inherited = [text for text in stored.warnings if not any(x in text for x in _OF_ROWS)]
    notes = *forecast.queries.notes, *scores.cautions
    result = replace(
        stored,
        status="unreliable" if forecast.alarms else stored.status,
        warnings=list(dict.fromkeys([*forecast.alarms, *inherited, *notes])),
        estimates=estimates,
        monte_carlo_se=scores.monte_carlo,
        records=pd.DataFrame([{k: e.value for k, e in estimates.items()}]).rename_axis("dataset"),
        config={k: v for k, v in stored.config.items() if k != "out"}
        | {k: given[k] for k in given.keys() & {"from", "predict", "out"}},
        timing={"compile_s": 0.0, "run_s": time.monotonic() - started},
        fingerprints=stored.fingerprints | {"predict": digest(forecast.queries)},
        predictions=forecast.entries,
        draws=draws.tree(chains | forecast.groups),
    )
    return store(result, config)


def _folder(name: str) -> Path:
    path = Path(name).expanduser().resolve()
    return path.parent if path.is_file() else path
