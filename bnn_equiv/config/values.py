"""Parsers for single values, the same for the command line, TOML and Python."""

import math
import os
import re
from collections.abc import Callable, Iterable, Mapping, Set
from decimal import Decimal, InvalidOperation
from numbers import Integral, Real
from typing import Any

from pydantic import PlainValidator

from bnn_equiv.config.errors import suggestion

Function = str | Callable[..., Any]
"""A function of the user's, or a name for one: built in, `file.py:name` or `module:name`."""
_INFINITY = ("inf", "+inf", "infinity", "∞")


def _number(value: object) -> Decimal:
    """A finite number, exactly: a seed may have more digits than a float holds."""
    if getattr(value, "shape", None) == () and hasattr(value, "item"):
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, Real | str):
        raise ValueError(f"expected a number, got {value!r}")
    try:
        number = Decimal(str(value if isinstance(value, Integral | str) else float(value)))
    except InvalidOperation:
        hint = " (the decimal mark is a point)" if re.fullmatch(r"\d+,\d+", str(value)) else ""
        raise ValueError(f"expected one number, got {value!r}{hint}") from None
    if not number.is_finite():
        raise ValueError(f"expected a finite number, got {value}")
    return number


def whole(low: int, high: int = 10**9) -> PlainValidator:
    """An integer from `low` to `high`; `1e3` is 1000."""

    def parse(value: object) -> int:
        number = _number(value)
        if not low <= number <= high or number != int(number):
            raise ValueError(f"expected a whole number from {low} to {high:,}, got {value}")
        return int(number)

    return PlainValidator(parse)


def between(low: float, high: float) -> PlainValidator:
    """A number from `low` to `high`, both included."""

    def parse(value: object) -> float:
        if not low <= (number := float(_number(value))) <= high:
            raise ValueError(f"expected a number from {low:g} to {high:g}, got {value}")
        return number + 0.0

    return PlainValidator(parse)


def positive(low: float = 0.0, high: float = math.inf) -> PlainValidator:
    """A finite number above zero, within the given bounds."""

    def parse(value: object) -> float:
        number = float(_number(value))
        if not 0 < number < math.inf:
            raise ValueError(f"expected a finite number above 0, got {value}")
        if not low <= number <= high:
            raise ValueError(f"expected a number from {low:g} to {high:g}, got {value}")
        return number

    return PlainValidator(parse)


def one_of(names: tuple[str, ...], *, or_function: bool = False) -> PlainValidator:
    """One of `names` or, if allowed, a function of the user's."""

    def parse(value: object) -> Function:
        if or_function and (is_own(value) or is_reference(value)):
            return value  # type: ignore[return-value]
        if isinstance(value, str) and value.strip().lower() in names:
            return value.strip().lower()
        valid = ", ".join(names) + (", file.py:name or module:name" if or_function else "")
        raise ValueError(f"expected one of {valid}; got {value!r}.{suggestion(str(value), names)}")

    return PlainValidator(parse)


def one_or_several(single: PlainValidator, most: int) -> PlainValidator:
    """One value stays one. A list, an array or a comma-separated string becomes a tuple."""
    each: Callable[..., Any] = single.func

    def parse(value: Any) -> Any:
        if isinstance(value, str) and "," in value:
            value = value.split(",")
        if not is_list(value):
            return each(value)
        entries = list(value)
        if not 1 <= len(entries) <= most:
            raise ValueError(f"expected from 1 to {most:,} values, got {len(entries):,}")
        return tuple(map(each, entries))

    return PlainValidator(parse)


def up_to_infinity(value: object) -> float:
    if isinstance(value, Real | str) and str(value).strip().lower() in _INFINITY:
        return math.inf
    if (number := float(_number(value))) < 0:
        raise ValueError(f"expected a number from 0 up, or inf; got {value}")
    return number + 0.0


def table(value: object) -> Any:
    """A path, or data in memory, which the readers judge."""
    if isinstance(value, str | os.PathLike) and str(value).strip() and "\0" not in str(value):
        return os.fspath(value)
    if isinstance(value, str | os.PathLike | bytes | dict) or not hasattr(value, "__len__"):
        raise ValueError(f"expected the path of a CSV or NPZ file, or a table; got {value!r}")
    return value


def existing_table(value: object, others: tuple[str, ...]) -> Any:
    """A name that is no file may be a misspelling of one of the `others`."""
    if isinstance(found := table(value), str) and not os.path.exists(os.path.expanduser(found)):  # noqa: PTH110, PTH111
        hint = suggestion(found, others)
        raise ValueError(f"expected {', '.join(others)} or a file; there is no {found!r}.{hint}")
    return found


def is_own(value: object) -> bool:
    """Whether this is a function or, judged without importing JAX, a channel."""
    return callable(value) or hasattr(value, "log_likelihood")


def is_list(value: object) -> bool:
    """Whether this holds several values in an order, as a list, a range or an array does."""
    ordered = isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping | Set)
    return ordered and getattr(value, "shape", None) != ()


def is_reference(value: object) -> bool:
    """Whether this is a string of the form `file.py:name` or `module:name`."""
    return isinstance(value, str) and re.fullmatch(r".+:[^\W\d][\w.]*", value) is not None


def switch(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"expected true or false, got {value!r}")
    return value


def folder(value: object) -> str:
    if not isinstance(value, str | os.PathLike) or not str(value).strip() or "\0" in str(value):
        raise ValueError(f"expected the path of a folder, got {value!r}")
    return os.fspath(value)


def named_functions(value: object) -> dict[str, Function]:
    """Functions by name, from one function, a list, a comma-separated string or a mapping."""
    if isinstance(value, Mapping):
        pairs = list(value.items())
    else:
        items = value if isinstance(value, list | tuple) else [value]
        pairs = [(own_name(x, "observable"), x) for item in items for x in split_names(item)]
    functions: dict[str, Function] = {}
    for name, entry in pairs:
        if not (callable(entry) or is_reference(entry)):
            raise ValueError(f"expected a function, file.py:name or module:name, got {entry!r}")
        if not isinstance(name, str) or not name.isidentifier():
            raise ValueError(
                f"{name!r} is no name for an estimate; pass a mapping such as {{'norm': function}}"
            )
        if name in functions:
            raise ValueError(f"two of them are named {name!r}")
        functions[name] = entry
    return functions


def split_names(item: object) -> list[Any]:
    """A path may hold commas, so split only at those that follow a `:name`."""
    if not isinstance(item, str):
        return [item]
    return [part.strip() for part in re.sub(r"(:[\w.]+)\s*,", "\\1\0", item).split("\0")]


def own_name(entry: object, of_lambda: str) -> str:
    if isinstance(entry, str):
        return re.split(r"[:.]", entry)[-1]
    name = getattr(entry, "__name__", "<lambda>")
    return of_lambda if name == "<lambda>" else name
