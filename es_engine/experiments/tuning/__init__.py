"""Searching for good settings. Only `ledger` imports Optuna."""
