"""Gymnasium's MuJoCo tasks on the simulator of `es_native.physics`."""
