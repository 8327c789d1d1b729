"""The search loop that `train` and `minimize` share, with its stops, run folder, metrics and callbacks."""
