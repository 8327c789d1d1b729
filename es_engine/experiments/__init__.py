"""What is done around a run."""
