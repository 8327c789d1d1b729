"""The settings of a run: parse, merge the layers, derive the defaults, validate."""
