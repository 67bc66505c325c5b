"""The linear models of the ranking, fitted by Newton's method. Their losses are convex."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Table = dict[str, float]
Slopes = Callable[[Array], tuple[Array, Array]]
"""From weights to the loss's gradient and Hessian."""

_RIDGE = 0.3


def matrix(rows: Sequence[dict[str, float]], names: Sequence[str]) -> Array:
    return np.array([[row.get(name, 0) for name in names] for row in rows], float).reshape(-1, len(names))


def fit_order(inputs: Array, query: NDArray[np.intp], target: Array, signed: Sequence[bool]) -> Array:
    """Weights whose softmax over each query's rows comes closest to `target`. `query` is in rising order."""
    starts = np.flatnonzero(np.diff(query, prepend=-1))
    sizes = np.diff(starts, append=len(query))
    mass = np.add.reduceat(target, starts)

    def slopes(weights: Array) -> tuple[Array, Array]:
        sums = inputs @ weights
        odds = np.exp(sums - np.maximum.reduceat(sums, starts).repeat(sizes))
        weighted = inputs * (odds / np.add.reduceat(odds, starts).repeat(sizes))[:, None]
        means = np.add.reduceat(weighted, starts)
        hessian = (weighted * mass.repeat(sizes)[:, None]).T @ inputs - (means * mass[:, None]).T @ means
        return mass @ means - target @ inputs, hessian

    return _minimise(slopes, signed)


def fit_probability(inputs: Array, truth: Array, worth: Array, signed: Sequence[bool]) -> Array:
    """Logistic regression, in which each row counts by its `worth`."""

    def slopes(weights: Array) -> tuple[Array, Array]:
        chance = sigmoid(inputs @ weights)
        return (worth * (chance - truth)) @ inputs, (inputs * (worth * chance * (1 - chance))[:, None]).T @ inputs

    return _minimise(slopes, signed)


def sigmoid(sums: Array) -> Array:
    return (1 + np.tanh(sums / 2)) / 2


def _minimise(slopes: Slopes, signed: Sequence[bool]) -> Array:
    """A weight that is not `signed` may not be negative: the worst of those is held at 0 until there is none."""
    weights = np.zeros(len(signed))
    free = np.ones(len(signed), bool)
    for _ in range(200):
        gradient, hessian = slopes(weights)
        gradient = (gradient + _RIDGE * weights)[free]
        step = np.linalg.solve(hessian[free][:, free] + _RIDGE * np.eye(free.sum()), gradient)
        gain = gradient @ step
        weights[free] -= step * min(1, 20 / max(gain, 1e-9) ** 0.5)  # a long step can overshoot
        if gain < 0.01:
            forbidden = np.where(signed, 0, weights)
            if forbidden.min() >= 0:
                return weights
            weights[forbidden.argmin()] = free[forbidden.argmin()] = 0
    raise SystemExit("The fit did not settle.")
