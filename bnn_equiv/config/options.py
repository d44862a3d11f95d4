"""What the options of all commands have in common, and the types of their values.

A string among a type's annotations is what a signature shows, where the option accepts more than
the type that it is stored as.
"""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Set
from decimal import Decimal, InvalidOperation
from functools import cache
from numbers import Integral, Real
from typing import Annotated, Any, ClassVar, NamedTuple, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    Strict,
    TypeAdapter,
    ValidationError,
)
from pydantic.fields import FieldInfo

from bnn_equiv.config.errors import suggestion

Function = str | Callable[..., Any]
"""A function of the user's, or a name for one: built in, `file.py:name` or `module:name`."""

_EXPECTED = {
    "greater_than": "a number above {gt}",
    "greater_than_equal": "a number from {ge} up",
    "less_than_equal": "a number up to {le}",
    "finite_number": "a finite number",
    "int_from_float": "a whole number",
    "int_parsing_size": "a smaller number",
    "bool_type": "true or false",
}


def reason(error: ValidationError) -> str:
    """Say what is wrong with the first value that pydantic refused."""
    first = error.errors()[0]
    if expected := _EXPECTED.get(first["type"]):
        limits = first.get("ctx", {}).items()
        shown = {key: f"{x:,}" if isinstance(x, int) else f"{x:g}" for key, x in limits}
        return f"expected {expected.format(**shown)}, got {first['input']!r}"
    return first["msg"].removeprefix("Value error, ")


def parser(kind: Any, **limits: Any) -> Callable[[Any], Any]:
    """Make a function that validates one value outside a config, or raises a ValueError."""
    adapter: TypeAdapter[Any] = TypeAdapter(Annotated[kind, Field(**limits)])

    def parse(value: object) -> Any:
        try:
            return adapter.validate_python(value)
        except ValidationError as error:
            raise ValueError(reason(error)) from None

    return parse


def unwrapped(value: Any) -> Any:
    """Turn a scalar of NumPy or JAX into Python's."""
    return value.item() if getattr(value, "shape", None) == () else value


def _number(written: object) -> int | float:
    """Read any spelling of a number, such as 1e3. A seed may have more digits than a float."""
    if isinstance(value := unwrapped(written), bool) or not isinstance(value, Real | str):
        raise ValueError(f"expected a number, got {value!r}")
    try:
        text = str(value if isinstance(value, Integral | str) else float(value))
        number = Decimal(text.replace("∞", "inf"))
    except InvalidOperation:
        hint = " (the decimal mark is a point)" if re.fullmatch(r"\d+,\d+", text) else ""
        raise ValueError(f"expected one number, got {value!r}{hint}") from None
    if number.is_nan():
        raise ValueError(f"expected a finite number, got {value}")
    return int(number) if -1e20 < number < 1e20 and number == int(number) else float(number)


Int = Annotated[int, BeforeValidator(_number)]
FloatOrInf = Annotated[float, BeforeValidator(_number)]
Float = Annotated[FloatOrInf, Field(allow_inf_nan=False)]
Count = Annotated[Int, Field(ge=1, le=10**9)]
Seed = Annotated[Int, Field(ge=0, le=2**64 - 1)]
Positive = Annotated[Float, Field(gt=0)]
Noise = Annotated[Positive, Field(ge=1e-12, le=1e12)]
Switch = Annotated[bool, Strict(), BeforeValidator(unwrapped)]


def one_of(names: tuple[str, ...], *, or_function: bool = False) -> PlainValidator:
    """Accept one of `names` or, if allowed, a function of the user's."""

    def parse(value: Any) -> Function:
        if or_function and (is_own(value) or is_reference(value)):
            return value
        if isinstance(value, str) and value.strip().lower() in names:
            return value.strip().lower()
        valid = ", ".join(names) + (", file.py:name or module:name" if or_function else "")
        raise ValueError(f"expected one of {valid}; got {value!r}.{suggestion(str(value), names)}")

    return PlainValidator(parse)


def one_or_several(each: Callable[[Any], Any], most: int) -> PlainValidator:
    """One value stays one. A list, an array or a comma-separated string becomes a tuple."""

    def parse(value: Any) -> Any:
        if isinstance(value, str) and "," in value:
            value = value.split(",")
        if not is_list(value):
            return each(value)
        if not 1 <= len(entries := list(value)) <= most:
            raise ValueError(f"expected from 1 to {most:,} values, got {len(entries):,}")
        return tuple(map(each, entries))

    return PlainValidator(parse)


def _path(value: object, expected: str = "the path of a folder") -> str:
    named = isinstance(value, str | os.PathLike) and os.fspath(value)
    if not named or not named.strip() or b"\0" in os.fsencode(named):
        raise ValueError(f"expected {expected}, got {value!r}")
    return named


def table(value: Any) -> Any:
    """Accept a path, or data in memory, which the readers check."""
    in_memory = hasattr(value, "__len__") and not isinstance(value, str | bytes)
    return value if in_memory else _path(value, "the path of a data file, or a table")


Folder = Annotated[str, PlainValidator(_path), "str | PathLike"]
Table = Annotated[Any, PlainValidator(table)]


def is_own(value: object) -> bool:
    """Tell whether this is a function or, judged without importing JAX, a channel or a law."""
    return callable(value) or hasattr(value, "log_likelihood") or hasattr(value, "chances")


def is_list(value: object) -> bool:
    """Tell whether this holds several values in an order, as a list, a range or an array does."""
    ordered = isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping | Set)
    return ordered and getattr(value, "shape", None) != ()


def is_reference(value: object) -> bool:
    """Tell whether this is a string of the form `file.py:name` or `module:name`."""
    return isinstance(value, str) and re.fullmatch(r".+:[^\W\d][\w.]*", value) is not None


def named_functions(value: object) -> dict[str, Function]:
    """Name the functions in a list, a comma-separated string or a mapping, or just one."""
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
            raise ValueError(f"{name!r} is no name for an estimate; pass {{'name': function}}")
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


def bias_names(layers: int) -> tuple[str, ...]:
    """Name the biases of so many layers, the output's last, as stored weights and sites do."""
    return "bias", *(f"bias{k}" for k in range(2, layers)), "output_bias"


MAX_STEPS = 1024
"""One trajectory has at most this many gradient steps."""


class Ratio(NamedTuple):
    """A size over a power of d."""

    size: str
    power: int


RATIOS = {"alpha": Ratio("n", 1), "width_ratio": Ratio("p", 1), "quadratic_alpha": Ratio("n", 2)}
"""Each of these options can be given in place of its size."""
FORMS = [(size, *(key for key, each in RATIOS.items() if each.size == size)) for size in "np"]
"""These are the ways to give n, and the ways to give p."""

BUDGET = ("datasets", "target_se", "target_rel_se", "time_limit")
CIRCUMSTANCES = ("batch_size", "checkpoint_every", "device", "out", "overwrite", "json", "quiet")
"""These options, and those of BUDGET, change no dataset's record."""

FUNCTIONS = tuple(f"{x}{k}" for x in ("", "teacher_") for k in ("activation", "readout", "weights"))
CODE = *FUNCTIONS, "observables", "method"
TABLES = ("data", "predict", "inputs", "covariance")
"""These options can hold one function, any number of them, or a table of the user's."""


def option(default: Any, description: str, **more: Any) -> Any:
    return Field(default=default, description=description, **more)


def is_switch(field: FieldInfo) -> bool:
    """Tell whether the option is on or off. Its default may leave that choice to the run."""
    return field.annotation in (bool, Switch | None)


class Options(BaseModel):
    """Every command takes these options. None leaves a choice to the run."""

    model_config = ConfigDict(frozen=True, extra="forbid")
    refused: ClassVar[tuple[str, ...]] = ()
    """The command inherits these options, and accepts only their defaults. Its results store them,
    but the manual, the help and the signatures leave them out."""

    out: Folder | None = option(None, "The result's folder. The same command resumes from it.")
    overwrite: Switch = option(False, "Start afresh, replacing conflicting stored work.")
    # BaseModel has a method named json.
    as_json: Switch = option(False, "Print JSON instead of the table.", alias="json")
    quiet: Switch = option(False, "Show no progress.")

    @classmethod
    @cache
    def by_name(cls) -> dict[str, FieldInfo]:
        """Give each option by the name that users know, with those of every command last."""
        fields = sorted(cls.model_fields.items(), key=lambda item: item[0] in Options.model_fields)
        return {field.alias or name: field for name, field in fields}

    @classmethod
    def offered(cls) -> dict[str, FieldInfo]:
        return {name: field for name, field in cls.by_name().items() if name not in cls.refused}

    def departures(self, *names: str) -> list[str]:
        """List those of these options that differ from their defaults."""
        pairs = ((k, getattr(self, k), type(self).model_fields[k].default) for k in names)
        return [k for k, x, usual in pairs if type(x) is not type(usual) or x != usual]

    def completed(self) -> Self:
        """Refuse a meaningless combination, and fill in what follows from the options."""
        self._check()
        return self

    def _check(self) -> None:
        """Each class lists its constraints here, with one `refuse` for each."""
