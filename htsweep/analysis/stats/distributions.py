"""The normal and Student's t distributions.

Importing SciPy takes longer than making most tables, so the one quantile that an ordinary table needs is computed here.
"""

from __future__ import annotations

import functools
import math

from htsweep.metrics.curve import Array

_MAX_DOF = 10_000
_MAX_PROBABILITY = 0.999  # in the far tail, the series below loses digits


def normal_cdf(value: Array) -> Array:
    from scipy import special

    return special.ndtr(value)


def normal_quantile(probability: float) -> float:
    from scipy import special

    return float(special.ndtri(probability))


def t_cdf(dof: Array, value: Array) -> Array:
    from scipy import special

    return special.stdtr(dof, value)


def t_quantile(dof: Array, probability: float) -> Array:
    if isinstance(dof, int) and dof <= _MAX_DOF and 0.5 <= probability <= _MAX_PROBABILITY:
        return _whole_t_quantile(dof, probability) if dof > 0 else math.nan
    from scipy import special

    return special.stdtrit(dof, probability)


@functools.lru_cache(maxsize=1024)
def _whole_t_quantile(dof: int, probability: float) -> float:
    """Solve for the angle of t = sqrt(dof) tan(angle) by Newton's method.

    The angle's density is proportional to cos(angle) ** (dof - 1). Its integral is concave, so the steps rise to the
    solution and never pass it.
    """
    wanted, angle = (2 * probability - 1) * _integrate_cosine(dof - 1, math.pi / 2), 0.0
    while True:
        step = (wanted - _integrate_cosine(dof - 1, angle)) / math.cos(angle) ** (dof - 1)
        angle += step
        if step <= 1e-10 * angle:
            return math.sqrt(dof) * math.tan(angle)


def _integrate_cosine(power: int, angle: float) -> float:
    """Return the integral of cos(x) ** power from 0 to `angle`, by parts."""
    sine, cosine = math.sin(angle), math.cos(angle)
    integral = sine if power % 2 else angle
    for exponent in range(2 + power % 2, power + 1, 2):
        integral = (sine * cosine ** (exponent - 1) + (exponent - 1) * integral) / exponent
    return integral
