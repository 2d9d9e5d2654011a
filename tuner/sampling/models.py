"""The two things that the sampler learns: how long a config takes, and whether it survives."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import ndtr, ndtri
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Kernel, Matern, WhiteKernel

from tuner.arrays import Array

_PRIOR_WIDTH = 1.0  # Of the logarithm of each hyperparameter. Few points must not set many freely.
_FIT_STEPS = 15
_TREES = 24


def scores_of(times: Array) -> Array:
    """Times as standard scores, lower being better.

    Ranks keep the few very slow configs from setting the scale, and speeds keep the gaps
    among the fast ones. The score is a mix of the two.
    """
    ordered = np.sort(times)
    ranks = (ordered.searchsorted(times) + ordered.searchsorted(times, side="right")) / 2
    by_rank = ndtri(ranks / len(times))
    speeds = 1 / times
    return (by_rank + 2 * (speeds.mean() - speeds) / (speeds.std() or 1)) / 3


def fitted_kernel(features: Array, scores: Array) -> Kernel:
    """A length for each feature, by maximum a posteriori."""
    lengths = np.full(features.shape[1], 0.4 * np.sqrt(features.shape[1]))
    kernel = ConstantKernel(1.0) * Matern(lengths, nu=2.5) + WhiteKernel(0.01)

    def optimize(objective: Callable[..., Any], start: Array, bounds: Array) -> tuple[Array, float]:
        def penalized(theta: Array) -> tuple[float, Array]:
            value, gradient = objective(theta)
            offset = (theta - start) / _PRIOR_WIDTH
            return value + offset @ offset / 2, gradient + offset / _PRIOR_WIDTH

        options = {"maxfun": _FIT_STEPS}
        found = minimize(
            penalized, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options
        )
        return found.x, found.fun

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        return GaussianProcessRegressor(kernel, optimizer=optimize).fit(features, scores).kernel_


def posterior(kernel: Kernel, features: Array, scores: Array) -> GaussianProcessRegressor:
    return GaussianProcessRegressor(kernel, optimizer=None).fit(features, scores)


def expected_improvement(mean: Array, deviation: Array, best: float) -> Array:
    z = (best - mean) / deviation
    return deviation * (z * ndtr(z) + np.exp(-z * z / 2) / np.sqrt(2 * np.pi)) + 1e-12


def survival_chances(features: Array, survived: Array, pool: Array) -> Array:
    """Trees, because whole regions fail alike and have sharp edges."""
    if survived.all() or not survived.any():
        return np.ones(len(pool))
    trees = ExtraTreesRegressor(_TREES, max_features=0.5, random_state=0)
    return trees.fit(features, survived.astype(float)).predict(pool)
