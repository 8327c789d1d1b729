"""Numba kernels: arrays in, arrays out. Internal to es-engine."""
