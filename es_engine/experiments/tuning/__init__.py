"""Searching for good settings. Only `store` imports Optuna."""
