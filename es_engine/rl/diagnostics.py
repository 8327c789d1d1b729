"""How well a critic foresaw the rewards of episodes that it has not yet learnt from."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from es_engine.rl.sampling.batch import Batch, Value


def critic_metrics(batch: Batch, predictions: NDArray[Any], value: Value, gamma: float) -> dict[str, float]:
    """Means over the steps of the discounted return that was predicted, and that was obtained, up to the episode's end.

    What the critic expects beyond a truncation is taken off its prediction, since no episode shows that part.
    """
    obtained = batch.with_returns(gamma)["discounted_return"]
    predicted = predictions - (batch.with_returns(gamma, value)["discounted_return"] - obtained)
    return {
        "critic_prediction": float(predicted.mean()),
        "critic_return": float(obtained.mean()),
        "critic_error": float(np.sqrt(np.square(predicted - obtained).mean())),
    }
