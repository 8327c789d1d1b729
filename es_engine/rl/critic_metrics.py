"""How well a critic predicted the rewards of episodes that it has not yet learnt from."""

from collections.abc import Callable

import numpy as np

from es_engine.arrays import Array
from es_engine.rl.sampling.batch import Batch


def critic_metrics(batch: Batch, predictions: Array, value: Callable[[Array], Array], gamma: float) -> dict[str, float]:
    """Compare the predicted and the obtained discounted return, from each step to the end of its episode.

    No episode shows the rewards beyond a truncation, so what `value` expects there is taken off the prediction.
    """
    obtained = batch.with_returns(gamma)["discounted_return"]
    beyond_truncation = batch.with_returns(gamma, value)["discounted_return"] - obtained
    predicted = predictions - beyond_truncation
    return {
        "critic_prediction": float(predicted.mean()),
        "critic_return": float(obtained.mean()),
        "critic_error": float(np.sqrt(np.square(predicted - obtained).mean())),
    }
