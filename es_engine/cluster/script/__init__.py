"""Gives child processes what the script has set in the user's modules, and the ids that it has registered.

A child imports those modules afresh, and never runs the script. So the master records a hash of each of their variables
(record.py), and a child asks for every value whose hash differs from its own (replay.py). A child keeps its handles,
and what the source shows that each process must make for itself (own_names.py).
"""
