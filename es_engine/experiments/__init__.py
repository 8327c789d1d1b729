"""The tools around a run: check its settings, evaluate or export its policy, plot it, and tune it."""
