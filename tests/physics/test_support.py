"""Which models take the SIMD simulator, and what the others are told."""

import mujoco
import numpy as np
import pytest

import es_engine as es
from es_engine.rollouts.simd import support
from es_engine.rollouts.simd.solver_cap import solver_cap, with_converged_solver
from es_engine.rollouts.simd.support import missing_features

ROBOT = """
<mujoco>
  <option {option}>{flag}</option>
  <worldbody>
    <geom type="plane" size="1 1 1"/>
    <body name="a" {body}>
      <joint name="a" {joint}/><geom name="a" size="0.1 0.1 0.1" {geom}/><site name="a"/>
      <body name="b" pos="0 0 1"><joint name="b"/><geom name="b" size="0.1"/></body>
    </body>
  </worldbody>
  {more}
</mujoco>"""
TENDON = '<tendon><fixed name="t" {}><joint joint="a" coef="1"/></fixed></tendon>'
MESH = '<asset><mesh name="m" vertex="0 0 0 1 0 0 0 1 0 0 0 1"/></asset>'
QUICK = {"generations": 1, "population": 8, "eval_every": 0, "out": "run"}


def model_with(**parts):
    empty_parts = dict.fromkeys(["option", "flag", "body", "joint", "geom", "more"], "")
    return mujoco.MjModel.from_xml_string(ROBOT.format(**empty_parts | parts))


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ({"option": 'cone="elliptic"'}, "elliptic cone"),
        ({"option": 'integrator="implicit"'}, "integrator implicit"),
        ({"option": 'noslip_iterations="3"'}, "noslip"),
        ({"option": 'integrator="implicitfast" density="1"'}, "implicitfast in a fluid"),
        ({"joint": 'type="free" frictionloss="1"'}, "frictionloss on a free joint (joint 'a')"),
        ({"flag": '<flag override="enable"/>'}, "flag override"),
        ({"body": 'gravcomp="1"'}, "gravcomp (body 'a')"),
        ({"joint": 'type="ball"'}, "ball joints (joint 'a')"),
        ({"joint": 'type="free" stiffness="1"'}, "free joint (joint 'a')"),
        ({"joint": 'damping="1 2"'}, "dof_dampingpoly (joint 'a')"),
        ({"joint": 'stiffness="1 2"'}, "jnt_stiffnesspoly (joint 'a')"),
        ({"geom": 'type="mesh" mesh="m"', "more": MESH}, "mesh against plane (geom 0 of body 'world' and geom 'a')"),
        ({"geom": 'condim="4"'}, "condim 4"),
        ({"geom": 'friction="0" priority="1"'}, "too hard for float32"),
        ({"geom": 'adhesion="1"'}, "geom_adhesion (geom 'a')"),
        ({"geom": 'fluidshape="ellipsoid"'}, "ellipsoid model of fluids (geom 'a')"),
        ({"more": '<actuator><general joint="a" dyntype="filter"/></actuator>'}, "with a dyntype (actuator 0)"),
        ({"more": '<actuator><motor name="m" site="a"/></actuator>'}, "trntype site (actuator 'm')"),
        ({"more": '<equality><joint joint1="a" joint2="b"/></equality>'}, "equality constraints (equality 0)"),
        ({"more": TENDON.format('stiffness="1"')}, "tendons that exert a force (tendon 't')"),
        ({"more": TENDON.format('range="0 1"')}, "tendons"),
        ({"more": '<worldbody><body mocap="true"/></worldbody>'}, "mocap bodies (body 3)"),
        ({"more": "<worldbody>" + '<body><freejoint/><geom size="1"/></body>' * 11 + "</worldbody>"}, "limit is 64"),
        ({"more": "<worldbody>" + '<geom size="1"/>' * 300 + "</worldbody>"}, "over 500 pairs"),
    ],
)
def test_a_feature_that_is_not_implemented_is_named(parts, cause):
    assert cause in ", ".join(missing_features(model_with(**parts)))


@pytest.mark.parametrize(
    "parts",
    [
        {"geom": 'type="box" contype="0" conaffinity="0"'},
        {"flag": '<flag energy="enable" warmstart="disable"/>'},
        {"more": TENDON.format("")},
        {"more": '<sensor><gyro site="a"/></sensor><keyframe><key qpos="1 2"/></keyframe>'},
        {"geom": 'type="mesh" mesh="m" contype="0" conaffinity="0"', "more": MESH},
        {"option": 'iterations="1"'},
    ],
)
def test_what_cannot_affect_the_motion_is_supported(parts):
    assert missing_features(model_with(**parts)) == []


def test_every_feature_is_listed_even_in_a_model_that_is_too_large():
    balls = '<body><joint type="ball"/><geom size="1" contype="0" conaffinity="0"/></body>' * 30
    model = model_with(
        option='cone="elliptic"', geom='solref="-1 1" priority="1"', more=f"<worldbody>{balls}</worldbody>"
    )
    assert missing_features(model) == [
        "92 degrees of freedom (the limit is 64)",
        "ball joints (joint 2 of body 3, joint 3 of body 4, joint 4 of body 5, joint 5 of body 6, and 26 more)",
        "a solref with mixed signs (geom 0 of body 'world' and geom 'a')",
        "the elliptic cone",
    ]


def test_a_sensor_matters_only_if_it_is_read():
    model = model_with(more='<sensor><magnetometer name="compass" site="a"/></sensor>')
    assert missing_features(model) == []
    assert missing_features(model, [0]) == ["magnetometer sensors (sensor 'compass')"]


def test_a_field_that_mujoco_adds_later_is_not_ignored(monkeypatch):
    magnetism = np.zeros(3)
    monkeypatch.setattr(mujoco.MjModel, "body_magnetism", magnetism, raising=False)
    assert missing_features(model_with()) == []
    magnetism[2] = 0.5
    assert missing_features(model_with()) == ["body_magnetism (body 'b')"]


@pytest.mark.parametrize(
    "cap", ['iterations="1" ls_iterations="5"', 'ls_iterations="4"', 'iterations="20" solver="CG"']
)
def test_a_cap_on_the_solver_is_told_and_is_lifted_on_a_copy(cap):
    model = model_with(option=cap)
    assert solver_cap(with_converged_solver(model)) is None
    assert cap.removesuffix(' solver="CG"') in solver_cap(model)


def test_auto_falls_back_with_one_line_and_simd_refuses(edited, capsys):
    arguments = {"env_args": {"xml_file": edited("hopper", "<option ", '<option cone="elliptic" ')}}
    with pytest.raises(es.UsageError, match="physics simd cannot run Hopper-v5: the model has the elliptic cone"):
        es.train("Hopper-v5", physics="simd", **arguments, **QUICK)
    assert es.train("Hopper-v5", **arguments, **QUICK).settings["physics"] == "mujoco"
    assert "physics    mujoco (the model has the elliptic cone)\n" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("env", "settings", "cause"),
    [
        ("CartPole-v1", {}, "not a single MuJoCo environment"),
        ("Pusher-v5", {}, "cylinder against"),
        ("Hopper-v5", {"compile": False}, "compile is off"),
        ("Hopper-v5", {"wrappers": ["ClipAction"]}, "wrapper ClipAction"),
        ("Hopper-v5", {"algorithm": "ppo", "population": None}, "ppo needs each transition"),
    ],
)
def test_simd_is_refused_where_the_run_needs_gymnasium(env, settings, cause):
    with pytest.raises(es.UsageError, match=cause):
        es.train(env, physics="simd", **QUICK | settings)


def test_a_mujoco_with_other_physics_is_noticed_at_the_start(monkeypatch, capsys):
    step = mujoco.mj_step

    def changed(model, data, nstep=1):
        data.qfrc_applied[3] = 4  # a fiftieth of what its motor can give
        step(model, data, nstep)

    monkeypatch.setattr(mujoco, "mj_step", changed)
    assert es.train("Hopper-v5", **QUICK).settings["physics"] == "mujoco"
    assert "disagree with the installed MuJoCo" in capsys.readouterr().out


def test_a_run_whose_model_has_outgrown_the_simulator_does_not_resume(monkeypatch):
    es.train("Hopper-v5", quiet=True, **QUICK)
    monkeypatch.setattr(support, "MOST_DOFS", 5)
    with pytest.raises(es.UsageError, match="trained on physics simd, and cannot go on"):
        es.train("run", generations=2)
