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


def test_a_model_file_is_told_of_its_cap_and_of_sensors_that_it_must_not_read(edited):
    clock = ("</mujoco>", '<sensor><clock name="now"/><jointpos joint="rootx"/></sensor></mujoco>')
    findings = list(check_model_file(edited("hopper", *CAPPED, *clock)))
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
