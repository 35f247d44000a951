"""Between probabilities and log-odds."""

import numpy as np
from numpy.typing import ArrayLike, NDArray


def sigmoid(log_odds: ArrayLike) -> NDArray[np.float64]:
    return np.asarray(0.5 + 0.5 * np.tanh(np.asarray(log_odds) / 2))


def logit(probability: ArrayLike) -> NDArray[np.float64]:
    bounded = np.clip(np.asarray(probability, np.float64), 1e-6, 1 - 1e-6)
    return np.asarray(np.log(bounded / (1 - bounded)))
