"""Which column of the training data holds the labels."""

from numbers import Integral

from bnn_equiv.config.errors import ConfigError, suggestion
from bnn_equiv.data.sheet import Column, Sheet, listed, name_key

LABEL_NAMES = {"y", "target", "label", "labels", "response", "outcome", "class"}


def find_labels(sheet: Sheet, columns: list[Column], target: str | int | None) -> Column:
    if not columns:
        raise ConfigError("there is an index, but no column of data")
    if sheet.is_array:
        return _beside_inputs(sheet, target)
    labels = _last(columns) if target is None else _chosen(columns, target)
    if labels.name and labels.key not in {name_key(str(target)), *LABEL_NAMES}:
        sheet.notes.append(f"The labels are taken from {labels}.")
    return labels


def _beside_inputs(sheet: Sheet, target: str | int | None) -> Column:
    labels = sheet.labels
    if not labels:
        raise ConfigError(" ".join(["there are no labels; give both x and y.", *sheet.notes]))
    if target is not None and name_key(str(target)) != labels.key:
        raise ConfigError("the labels are the array y; leave the target out", "target")
    twin = next((column for column in sheet.columns if column.key == labels.key), None)
    if twin and twin.cells.tolist() == labels.cells.tolist():
        raise ConfigError(f"the labels are among the inputs too; remove {twin} from x")
    return labels


def _last(columns: list[Column]) -> Column:
    last = columns[-1]
    rival = next((column for column in columns if column.key in LABEL_NAMES), None)
    if rival and last.key not in LABEL_NAMES:
        raise ConfigError(
            f"the labels may be in {rival}, by its name, or in {last}, which is the last; "
            "say which is the target",
            "target",
        )
    return last


def _chosen(columns: list[Column], target: str | int) -> Column:
    if isinstance(target, bool) or not isinstance(target, str | Integral):
        raise ConfigError(f"expected a column's name or number, got {target!r}", "target")
    key = name_key(str(target))
    named = next((c for c in columns if isinstance(target, str) and c.name and c.key == key), None)
    numbered = next((c for c in columns if str(c.position) == key), None)
    if named and numbered and named is not numbered:
        raise ConfigError(
            f"{target} is the name of column {named.position} and the number of {numbered}; "
            "give the labels a name that is no number",
            "target",
        )
    if found := named or numbered:
        return found
    numbers = f"a number from {columns[0].position} to {columns[-1].position}"
    if not columns[0].name:
        raise ConfigError(f"no column {target!r}; without a header, give {numbers}", "target")
    raise ConfigError(
        f"no column {target!r}; give one of {listed(c.name for c in columns)}, or {numbers}."
        f"{suggestion(key, (c.key for c in columns))}",
        "target",
    )
