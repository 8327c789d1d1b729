"""The settings of a run. They flow one way, and each step returns new data without changing what it was given.

    parse.py      the arguments -> a `Request`: what the user wrote, in a file and in flags
    merge.py      the request -> one `ConfigLayer`, with the flags over the file
    derive.py     that layer -> a layer that also has the preset and the defaults
    validate.py   that layer -> `Settings`

resolve.py runs these steps, for a new run or a resumed one. A layer keeps the `Origin` of each value (layers.py).

To add a setting, add a field to `Settings` in schema.py, or to the dataclass of its table. Files, `--set` and
`es.train` then accept it, its annotation checks it, and config.toml stores it. Describe it in the manual too.
"""
