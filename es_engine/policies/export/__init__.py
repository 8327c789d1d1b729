"""Writing a policy as a file that runs without es-engine.

`parts` describes a policy as plain records. `python_file` writes them behind the text of `standalone.py`, `c_file`
writes them into `policy.c.in`, and `npz_file` names their arrays. The other formats are graphs of tensor operations:
`graph` defines the step once, and each format supplies the operations.
"""
