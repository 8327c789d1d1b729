"""The optimizers' examples, trained as their docstrings say."""

import pytest

import es_engine as es


@pytest.mark.parametrize("algorithm", ["openai", "ns-es", "nsr-es"])
@pytest.mark.slow
def test_novelty_search_leaves_the_cup_in_which_openai_es_stalls(algorithm, repository):
    maze = f"{repository}/examples/deceptive_maze.py:make"
    run = es.train(maze, algorithm=algorithm, generations=150, target_return=3, out="run", quiet=True)
    best = max(line["eval_return"] for line in run.metrics if line["eval_return"] is not None)
    if algorithm == "openai":
        assert 0.99 < best < 1
    else:
        assert best >= 3


def test_a_users_optimizer_trains_on_two_ranks_and_resumes(cli, outcome, repository):
    algorithm = f"{repository}/examples/own_optimizer.py:CrossEntropy"
    arguments = ["CartPole-v1", "--algorithm", algorithm, "--set", "optimizer.elite_share=0.2", "--eval-every", 5]
    cli("es-train", *arguments, "--generations", 5, "--out", "parts", ranks=2)
    settings = {"algorithm": algorithm, "optimizer": {"elite_share": 0.2}, "eval_every": 5, "generations": 15}
    for out in ("parts", "whole"):
        run = es.train("CartPole-v1", out=out, quiet=True, **settings)
    assert outcome("parts") == outcome("whole")
    assert run.metrics[-1]["eval_return"] >= 475
