"""`es.Robot`: a MuJoCo model with the user's own functions. The kernels are in `es_native.user_robots`."""
