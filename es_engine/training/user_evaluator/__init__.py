"""`es.Evaluator`, which runs the episodes of `es.train` for weights from any optimizer."""
