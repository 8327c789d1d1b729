"""`es.train`: settings, presets, episodes as an objective, and the evaluator."""
