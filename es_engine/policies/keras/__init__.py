"""Keras models as policies. Importing these modules does not import TensorFlow.

Start at `conversion`. It loads the user's model and then takes one of two ways:

- `to_layers` translates a plain chain of layers into layers that the kernels run, without TensorFlow.
- `to_graph` traces any other model into a TensorFlow graph, which a `GraphNetwork` runs.

`safety` has every check that keeps a file from running code. `internals` has every use of a private name of Keras or
TensorFlow.
"""
