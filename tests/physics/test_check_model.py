"""What es-check says of a MuJoCo model."""

from pathlib import Path

import pytest

from es_engine.cluster import open_pool
from es_engine.experiments.check import check_run
from es_engine.experiments.check_model import check_model_file
from es_engine.training.config.parse import read_request

ELLIPTIC = ("<option ", '<option cone="elliptic" ')
GRAVCOMP = ('<body name="foot" ', '<body name="foot" gravcomp="1" ')
CAPPED = ("<option ", '<option iterations="2" ')
CLOCK = ("</mujoco>", '<sensor><clock name="now"/><subtreecom name="com" body="world"/></sensor></mujoco>')
TASK = """
import es_engine as es
def reset(data, state, random): pass
def observe(data, state, observation): observation[0] = data.sensor({sensor!r}).data[0]
def reward(data, state, action): return data.qvel[0], False
robot = es.Robot({model!r}, reset=reset, observe=observe, reward=reward, observation_size=1, max_steps=20)
"""


def texts(findings, label):
    return [finding.text for finding in findings if finding.label == label]


@pytest.mark.parametrize(
    ("changes", "settings", "path", "features"),
    [
        ((), {}, "SIMD lanes", []),
        (ELLIPTIC + GRAVCOMP, {}, "compiled mj_step", ["gravcomp (body 'foot')", "the elliptic cone"]),
        (ELLIPTIC, {"compile": False}, "Python", ["the elliptic cone"]),
    ],
)
def test_an_environment_is_told_its_path_and_each_obstacle(changes, settings, path, features, edited):
    request = read_request("Hopper-v5", {"env_args": {"xml_file": edited("hopper", *changes)}} | settings)
    with open_pool() as pool:
        findings = list(check_run(pool, request))
    assert texts(findings, "path")[0].startswith(path)
    assert texts(findings, "off the lanes") == features
    assert "elliptic" not in texts(findings, "physics")[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sensor", "label", "text"),
    [("now", "off the lanes", "clock sensors (sensor 'now')"), ("com", "solver", "iterations")],
)
def test_a_robot_is_told_once_of_the_sensor_that_it_reads_or_of_its_cap(sensor, label, text, cli, edited):
    Path("task.py").write_text(TASK.format(model=edited("inverted_pendulum", *CAPPED, *CLOCK), sensor=sensor))
    result = cli("es-check", "task.py:robot", "--quiet")
    (line,) = result.stdout.splitlines()
    assert line.startswith(f"warning  {label}")
    assert text in line
    assert text not in result.stderr


def test_a_model_file_is_told_of_its_cap_and_of_sensors_that_it_must_not_read(edited):
    findings = list(check_model_file(edited("hopper", *CAPPED, *CLOCK)))
    assert texts(findings, "path") == ["SIMD lanes, as an es.Robot"]
    assert 'iterations="2"' in texts(findings, "solver")[0]
    assert texts(findings, "off the lanes") == ["only if the task reads them: clock sensors (sensor 'now')"]


def test_the_command_takes_a_model_file(cli, edited):
    lines = cli("es-check", edited("hopper", *ELLIPTIC, *GRAVCOMP), "--quiet").stdout.splitlines()
    assert lines == ["warning  off the lanes  gravcomp (body 'foot')", "warning  off the lanes  the elliptic cone"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["broken.xml"], "line 1"),
        (["absent.xml"], "cannot load absent.xml"),
        (["broken.xml", "--seed", "0"], "no flags"),
    ],
)
def test_a_bad_model_file_is_refused_plainly(arguments, cause, cli):
    Path("broken.xml").write_text("<mujoco><robot/></mujoco>")
    message = cli("es-check", *arguments, status=2).stderr
    assert message.startswith("error: ")
    assert cause in message
    assert [path.name for path in Path().iterdir()] == ["broken.xml"]
