"""Searching for good settings. Only `trial_store` imports Optuna."""
