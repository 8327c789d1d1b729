"""Split into `conversion` and `naming`."""

from es_engine.policies.keras.conversion import keras_network
from es_engine.policies.keras.naming import is_model, policy_name

__all__ = ["is_model", "keras_network", "policy_name"]
