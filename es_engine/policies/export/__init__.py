"""Writing a policy as a file that runs without es-engine.

`parts` describes a policy as plain records. `python_file` writes them behind the text of `standalone.py`. The other
formats are graphs of tensor operations: `graph` defines the step once, and each format supplies the operations.
"""
