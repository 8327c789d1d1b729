"""PyTorch modules as policies. Importing these modules does not import PyTorch.

Start at `conversion`. It gets the user's module and then takes one of two ways:

- `to_layers` translates a chain of layers into a `TranslatedNetwork`, which the kernels run without PyTorch.
- Any other module becomes an `EagerNetwork`, which calls it at each step. No file holds its code, so `sources` finds
  the module again for a saved policy.
"""
