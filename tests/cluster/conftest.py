"""Starts the programs of scenarios.py as real jobs."""

import sys
from pathlib import Path

import pytest

SCENARIOS = Path(__file__).with_name("scenarios.py")


@pytest.fixture
def start(launch):
    """`start(scenario, *arguments, ...)` takes the options of `launch`, and also `how="workers"`."""

    def start(scenario, *arguments, ranks=3, how="mpirun", nodes=1, variables=None, within=()):
        variables = {"OPENBLAS_NUM_THREADS": "1", **(variables or {})}
        if how == "workers":
            variables["SCENARIO_WORKERS"] = str(ranks)
            how = "alone"
        return launch([sys.executable, SCENARIOS, scenario, *arguments], ranks, how, nodes, variables, within)

    return start
