"""The examples of docs/environments.md."""

import json
import re
import runpy
from pathlib import Path

import es_engine as es


def blocks(repository, language):
    return re.findall(f"```{language}\n(.*?)```", (repository / "docs/environments.md").read_text(), re.DOTALL)


def test_the_manuals_settings_are_valid(repository, problem_of):
    problems = []
    for text in blocks(repository, "toml"):
        Path("settings.toml").write_text(text)
        problems.append(problem_of("settings.toml"))
    assert problems[0].policies.for_users().observation_space.shape == (4, 9)
    assert list(problems[1].policies) == ["adversary", "leader", "follower"]


def test_the_manuals_episode_function_learns(repository):
    (code,) = blocks(repository, "python")
    names = {"__name__": "__main__"}
    exec(code, names)
    assert names["run"].closing.mean > -0.1  # standing still earns -0.8


def test_the_room_is_heated(repository, capsys):
    runpy.run_path(str(repository / "examples/episode_function.py"), run_name="__main__")
    assert float(capsys.readouterr().out.split()[-2]) < 0.5


def test_the_vector_cartpole_is_balanced(repository):
    assert es.train(repository / "examples/vector_cartpole.toml", quiet=True).eval_return >= 475


def test_es_eval_reports_the_speaker_and_the_listener(repository, cli):
    run = es.train(repository / "examples/speaker_listener.toml", population=4, generations=1, quiet=True)
    report = json.loads(cli("es-eval", run.folder, "--episodes", 3, "--json").stdout)
    assert report["return_mean/voice"] == report["return_mean/legs"]  # the game pays both alike
    assert abs(2 * report["return_mean/legs"] - report["return_mean"]) < 1e-9
