"""A Gaussian process that predicts a relay's margin on one kind of event from the events evaluated so far."""

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_factor, cho_solve
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import DotProduct, Matern, WhiteKernel

from rig.properties.events import SearchSpace
from rig.simulation.parameters import Choice

type Array = NDArray[np.float64]

#: The prior variances of the mean, of the local residual of the linear trend, and of the noise.
_OFFSET_VARIANCE, _LOCAL_VARIANCE, _NOISE_VARIANCE = 0.3, 0.5, 0.05
_RELEVANCE_ROUNDS = 8


def _encode_points(space: SearchSpace, points: Array) -> tuple[Array, NDArray[np.int64]]:
    """Return `points` as columns of about unit variance, and the parameter index of each column."""
    blocks = []
    for rule, is_angle, quantile in zip(
        space.kind.parameters.values(), space.is_angle, points.T, strict=True
    ):
        if isinstance(rule, Choice):
            blocks.append(1.4 * (rule.compute_quantile(quantile)[:, None] == np.array(rule.choices)))
        elif is_angle:
            # Half a turn only changes the sign of a fault's offset, so the double angle matters most.
            angle_rad = 2 * np.pi * quantile
            blocks.append(
                np.column_stack(
                    [
                        np.cos(angle_rad) / 2,
                        np.sin(angle_rad) / 2,
                        np.cos(2 * angle_rad),
                        np.sin(2 * angle_rad),
                    ]
                )
            )
        else:
            blocks.append(np.sqrt(12) * (quantile[:, None] - 0.5))
    return np.hstack(blocks), np.repeat(np.arange(len(blocks)), [block.shape[1] for block in blocks])


def _estimate_relevance(
    columns: Array, parameter_indices: NDArray[np.int64], target: Array, prior: Array
) -> Array:
    """Return each parameter's variance in a linear trend, by MacKay's automatic relevance determination."""
    relevance, weight = prior, 0.1
    for _ in range(_RELEVANCE_ROUNDS):
        variance = relevance[parameter_indices]
        covariance = (
            (columns * variance) @ columns.T + _OFFSET_VARIANCE + 4 * _NOISE_VARIANCE * np.eye(len(columns))
        )
        solved = cho_solve(cho_factor(covariance), np.column_stack([target, columns]))
        slopes = variance * (columns.T @ solved[:, 0])
        certainty = variance * (columns * solved[:, 1:]).sum(axis=0)
        relevance = (np.bincount(parameter_indices, slopes**2) + weight * prior) / (
            np.bincount(parameter_indices, certainty) + weight
        )
    return relevance


class Surrogate:
    def __init__(self, space: SearchSpace, points: Array, margins: Array) -> None:
        self._space = space
        # Compressed, so that a few very large margins do not dominate the trend.
        target = np.arcsinh(margins / (np.abs(margins).mean() + 1e-9))
        spread = max(target.std(), 0.3 / np.sqrt(len(target)))
        self._mean = target.mean() / spread
        target = target / spread - self._mean

        columns, parameter_indices = _encode_points(space, points)
        prior = np.where(space.is_fault_parameter, 3.0, 1.0)
        #: The relevance of each parameter.
        self.relevance = _estimate_relevance(columns, parameter_indices, target, prior / prior.sum())
        self._scales = np.sqrt(self.relevance[parameter_indices])
        trend_kernel = DotProduct(sigma_0=np.sqrt(_OFFSET_VARIANCE))
        local_kernel = _LOCAL_VARIANCE * Matern(length_scale=np.sqrt(2 * self.relevance.sum()), nu=0.5)
        kernel = trend_kernel + local_kernel + WhiteKernel(_NOISE_VARIANCE)
        self._regressor = GaussianProcessRegressor(kernel, optimizer=None).fit(columns * self._scales, target)

    def predict_risk(self, points: Array) -> Array:
        """Return by how many standard deviations the predicted margin of each of `points` is below zero."""
        if not len(points):
            return np.empty(0)
        columns = _encode_points(self._space, points)[0] * self._scales
        mean, deviation = self._regressor.predict(columns, return_std=True)
        return -(self._mean + mean) / deviation
