"""Figures of runs. Matplotlib is an extra, so it is imported only inside the functions that draw."""
