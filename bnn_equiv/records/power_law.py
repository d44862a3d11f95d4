"""A power law through estimates with independent errors."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize_scalar
from scipy.special import chdtrc

from bnn_equiv.records.averaging import Estimate

RESOLVED = 3.0
"""A value is told from 0 by this many standard errors."""
STEEPEST = 8.0


class PowerLaw(NamedTuple):
    """y = amplitude × x^exponent."""

    exponent: Estimate
    """Its error is scaled up by √(χ²/dof) if that is above 1."""
    amplitude: float
    chi2: float
    dof: int
    p_value: float | None
    """The chance of a χ² this large if the law holds. None if two points fix the fit."""

    def __call__(self, x: ArrayLike) -> np.ndarray:
        return self.amplitude * np.asarray(x, float) ** self.exponent.value


def fit_power_law(x: ArrayLike, values: ArrayLike, errors: ArrayLike) -> PowerLaw | None:
    """Fit y = amplitude × x^exponent. Return None unless two sizes are resolved and fix the law.

    The fit is by weighted least squares on the values and not on their logarithms, so that a value
    near 0 or of the wrong sign counts as it should. Leaving such values out would flatten the law.

    Parameters
    ----------
    x, values, errors : array_like
        The sizes, the estimates there, and their standard errors. Sizes and errors are above 0.

    Examples
    --------
    >>> bnn_equiv.fit_power_law([8, 16, 32], [0.4, 0.2, 0.1], [0.01, 0.01, 0.01]).exponent
    -1.000 ± 0.058
    """
    x, values, errors = (np.asarray(each, float) for each in (x, values, errors))
    if not (x.ndim == 1 and x.shape == values.shape == errors.shape):
        raise ValueError("x, values and errors must be lists of one length")
    if not (np.isfinite([x, values, errors]).all() and (x > 0).all() and (errors > 0).all()):
        raise ValueError("all numbers must be finite, and x and the errors above 0")
    z = values / errors
    if len(np.unique(x[abs(z) >= RESOLVED])) < 2:
        return None
    centre = np.log(x).mean()
    logs = np.log(x) - centre

    def profile(exponent: float) -> tuple[float, float, np.ndarray]:
        """χ², the best amplitude at the centre, and the fitted values in standard errors."""
        shape = np.exp(exponent * logs) / errors
        amplitude = shape @ z / (shape @ shape)
        return float(np.sum((z - amplitude * shape) ** 2)), amplitude, amplitude * shape

    grid = np.linspace(-STEEPEST, STEEPEST, 161)
    best = int(np.argmin([profile(each)[0] for each in grid]))
    if best in (0, len(grid) - 1):
        return None
    bounds, options = (grid[best - 1], grid[best + 1]), {"xatol": 1e-10}
    exponent = float(minimize_scalar(lambda e: profile(e)[0], bounds=bounds, options=options).x)
    (chi2, amplitude, fitted), dof = profile(exponent), len(x) - 2
    information = fitted**2 @ (logs - np.average(logs, weights=fitted**2)) ** 2
    return PowerLaw(
        Estimate(exponent, float(np.sqrt(max(chi2 / max(dof, 1), 1) / information))),
        float(amplitude * np.exp(-exponent * centre)),
        chi2,
        dof,
        float(chdtrc(dof, chi2)) if dof else None,
    )
