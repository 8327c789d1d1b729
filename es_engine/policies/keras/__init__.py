"""Keras models as policies. Importing these modules does not import TensorFlow."""
