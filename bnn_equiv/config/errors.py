"""The errors that users are meant to see."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any

NOT_BOTH = "give one of the two, not both"


class ConfigError(ValueError):
    """The input is bad: an option, a file or a function of the user's.

    Parameters
    ----------
    reason : str
        What is wrong. It is kept as an attribute, as `options` is.
    *options : str
        The names of the options at fault.

    Examples
    --------
    >>> print(ConfigError("give one of the two, not both", "n", "alpha"))
    n, alpha: give one of the two, not both
    """

    def __init__(self, reason: str, *options: str) -> None:
        super().__init__(reason, *options)
        self.reason, self.options = reason, options

    def __str__(self) -> str:
        return f"{', '.join(self.options)}: {self.reason}" if self.options else self.reason


class SaveError(OSError):
    """A finished result could not be written.

    Parameters
    ----------
    message : str
        Why it could not.
    result : Result
        The result. It is kept as an attribute, to be saved elsewhere.

    Examples
    --------
    >>> try:
    ...     compare(d=4, out="full_disk/run")
    ... except SaveError as error:
    ...     error.result.save("elsewhere")
    """

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result


def refuse(broken: object, reason: str, *options: str) -> None:
    """State one row of a table of constraints: when it is broken, why, and the options at fault.

    `broken` may be a list of the options that break it. The first is then named before the others.
    """
    if broken:
        raise ConfigError(reason, *(broken[:1] if isinstance(broken, list) else ()), *options)


@contextmanager
def located(place: object) -> Iterator[None]:
    """A refusal within names this file or point first, unless it is None."""
    try:
        yield
    except ConfigError as error:
        raise error if place is None else ConfigError(f"{place}: {error}") from None


def suggestion(word: str, valid: Iterable[str]) -> str:
    """Ask " Did you mean ...?" about the valid name nearest to `word`, if one is near."""
    nearest = get_close_matches(word.lower(), list(valid), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""
