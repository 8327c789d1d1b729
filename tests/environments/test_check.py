"""The command es-check, and what it finds in good and faulty environments."""

from pathlib import Path

import pytest

from es_engine.cluster import open_pool
from es_engine.experiments.check import check_run
from es_engine.training.config.parse import read_request


@pytest.fixture
def check(toy):
    def run(name, **settings):
        with open_pool() as pool:
            request = read_request(toy(name), {"policy": "gru:3"} | settings)
            return {finding.label: finding for finding in check_run(pool, request)}

    return run


def test_the_command_describes_the_machine_and_the_task_and_writes_nothing(cli):
    lines = cli("es-check").stdout.splitlines()
    assert all(line.startswith("ok ") for line in lines)
    found = {line[9:23].strip(): line[24:] for line in lines}
    assert found["MPI library"].startswith(("MPICH", "Open MPI"))
    assert Path(found["launcher"]).is_file()
    assert Path(found["kernel cache"]).is_dir()
    assert found["shared memory"] in ("memfd", "temporary file")
    assert found["runner"] == "compiled"
    assert found["actions"] == "Discrete(2) from 2 outputs"
    assert " steps a second on one rank" in found["speed"]
    assert not list(Path().iterdir())


@pytest.mark.slow
def test_under_a_launcher_it_compares_the_ranks(cli, toy):
    arguments = [toy("KnowsItsProcess"), "--policy", "gru:3", "--set", "rollout.max_steps=20", "--quiet"]
    (line,) = cli("es-check", *arguments, ranks=2, status=1).stdout.splitlines()
    assert line.startswith("FAILED   seeding        one seed gave a different episode on another rank")


@pytest.mark.parametrize(("name", "runner"), [("walks", "vector"), ("Crowd", "pettingzoo"), ("walk", "function")])
def test_a_good_environment_passes(name, runner, check):
    found = check(name, rollout={"max_steps": 50})
    assert {finding.status for finding in found.values()} == {"ok"}
    assert found["runner"].text.startswith(runner)


@pytest.mark.parametrize("name", ["IgnoresSeed", "Remembers"])
def test_episodes_that_do_not_follow_from_the_seed_fail(name, check):
    assert check(name)["seeding"].status == "FAILED"


@pytest.mark.parametrize("fault", ["observation", "reward"])
def test_values_that_are_not_finite_fail(fault, check):
    found = check("Walk", env_args={"fault": fault, "faulty": "all"})
    assert found["values"].status == "FAILED"
    assert f"{fault} was NaN or infinite" in found["values"].text
    assert found["seeding"].status == "ok"


def test_no_limit_and_equal_returns_get_warnings(check):
    found = check("Endless", policy="linear")
    assert found["task"].status == found["values"].status == "warning"


def test_slots_that_share_a_stream_get_a_warning(check):
    found = check("WindyPoles", policy="linear", env_args={"num_envs": 32})
    assert found["slots"].status == "warning"
    assert found["seeding"].status == "ok"
