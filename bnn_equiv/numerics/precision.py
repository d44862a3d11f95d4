"""Matrix products at the full precision of their type, whoever traces them.

By default JAX rounds the factors of a float32 product to TF32 on a recent GPU, and to bfloat16 on
a TPU. That leaves two or three digits, and our covariances have condition numbers in the thousands.
"""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

import jax

from bnn_equiv.numerics.arrays import Pytree

Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")
Class = TypeVar("Class", bound=type)


def precise(function: Callable[Arguments, Value]) -> Callable[Arguments, Value]:
    """Make the products in a function precise, and so those in its derivatives.

    JAX may trace a custom rule for derivatives or batches after the call has returned, so such a
    rule needs this decorator too.
    """

    @wraps(function)
    def wrapped(*arguments: Arguments.args, **options: Arguments.kwargs) -> Value:
        with jax.default_matmul_precision("highest"):
            return function(*arguments, **options)

    return wrapped


def precise_methods(cls: Class) -> Class:
    """Apply `precise` to each public method that a class defines for its instances."""
    for name, member in list(vars(cls).items()):
        if inspect.isfunction(member) and not name.startswith("_"):
            setattr(cls, name, precise(member))
    return cls


class Part(Pytree):
    """A pytree whose public methods are all precise."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        precise_methods(cls)
