"""Every runner gives the same run on one rank as on three ranks with a resume, and es-eval takes the result."""

import json
from pathlib import Path

import pytest

import es_engine as es
from es_engine.cluster import open_pool
from es_engine.experiments.saved import evaluate_saved, load_problem

# One job for all runners, as starting the ranks costs more than the training.
SCRIPT = """
import json, sys
import es_engine as es

for name, settings in json.loads(sys.argv[1]).items():
    es.train(out=f"three/{name}", generations=2, **settings)
"""


@pytest.mark.slow
def test_three_ranks_and_a_resume_change_nothing(cli, outcome, toy):
    walking = {"policy": "gru:3", "actions": {"noise": 0.1}}
    cases = {
        "walk": walking | {"env": toy("Walk"), "rollout": {"episodes": 2, "combine": "min"}},
        "vector": walking | {"env": toy("walks"), "env_args": {"name": "vector", "mode": "Disabled"}},
        "native": {"env": toy("WindyPoles"), "env_args": {"num_envs": 5}, "policy": "linear"},
        "crowd": walking | {"env": toy("Crowd"), "env_args": {"name": "crowd"}, "algorithm": "nsr-es"},
        "mpe": {"env": toy("mpe_on_several_ranks"), "policy": "linear", "agents": {"adv*": "Red", "agent_*": "blue"}},
        "function": walking | {"env": toy("walk"), "env_args": {"name": "function"}},
    }
    shared = {"population": 22, "eval_every": 2, "eval_episodes": 7, "quiet": True}
    cases = {name: settings | shared for name, settings in cases.items()}
    cli("python", "-c", SCRIPT, json.dumps(cases), ranks=3, variables={"NEEDS_SECOND_RANK": "1"})
    for name, settings in cases.items():
        assert len(list(Path().glob(f"seen-{name}-*"))) > 1, name
        es.train(f"three/{name}", generations=4, quiet=True)
        es.train(out=f"one/{name}", generations=4, **settings)
        assert outcome(f"three/{name}") == outcome(f"one/{name}"), name
        with open_pool() as pool:
            few, more = (evaluate_saved(pool, load_problem(f"three/{name}"), n, 0).evaluation for n in (5, 12))
        assert len(more.returns) == 12, name
        assert more.returns[:5] == few.returns, name
    assert {"return_mean/Red", "eval_return/blue"} <= outcome("one/mpe")["metrics"][-1].keys()
