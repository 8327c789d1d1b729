"""The mathematics of the gradient learners. Only `descent` imports TensorFlow, and only when it is used."""
