"""Which models take the SIMD simulator, and what the others are told."""

import mujoco
import numpy as np
import pytest

import es_engine as es
from es_engine.rollouts.simd import support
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
QUICK = {"generations": 1, "population": 8, "eval_every": 0, "out": "run"}


def model_with(**parts):
    empty_parts = dict.fromkeys(["option", "flag", "body", "joint", "geom", "more"], "")
    return mujoco.MjModel.from_xml_string(ROBOT.format(**empty_parts | parts))


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ({"option": 'cone="elliptic"'}, "elliptic cone"),
        ({"option": 'integrator="implicitfast"'}, "integrator implicitfast"),
        ({"option": 'noslip_iterations="3"'}, "noslip"),
        ({"option": 'iterations="1"'}, "stops at 1 iterations"),
        ({"option": 'actuatorgroupdisable="0"'}, "opt.disableactuator"),
        ({"flag": '<flag contact="disable"/>'}, "flag contact"),
        ({"flag": '<flag override="enable"/>'}, "flag override"),
        ({"body": 'gravcomp="1"'}, "gravcomp"),
        ({"joint": 'type="ball"'}, "ball joints"),
        ({"joint": 'type="free" stiffness="1"'}, "free joint"),
        ({"joint": 'frictionloss="0.1"'}, "frictionloss"),
        ({"joint": 'damping="1 2"'}, "dof_dampingpoly"),
        ({"joint": 'stiffness="1 2"'}, "jnt_stiffnesspoly"),
        ({"geom": 'type="box"'}, "box geoms"),
        ({"geom": 'condim="4"'}, "condim 4"),
        ({"geom": 'friction="0" priority="1"'}, "too hard for float32"),
        ({"geom": 'adhesion="1"'}, "geom_adhesion"),
        ({"geom": 'fluidshape="ellipsoid"'}, "ellipsoid model"),
        ({"more": '<actuator><position joint="a"/></actuator>'}, "actuators other than motors"),
        ({"more": '<actuator><general joint="a" dyntype="filter"/></actuator>'}, "actuators other than motors"),
        ({"more": '<actuator><motor site="a"/></actuator>'}, "actuators other than motors"),
        ({"more": '<equality><joint joint1="a" joint2="b"/></equality>'}, "equality"),
        ({"more": '<contact><pair geom1="a" geom2="b"/></contact>'}, "explicit contact pairs"),
        ({"more": TENDON.format('stiffness="1"')}, "tendons"),
        ({"more": TENDON.format('range="0 1"')}, "tendons"),
        ({"more": '<worldbody><body mocap="true"/></worldbody>'}, "mocap"),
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
        {"more": '<asset><mesh name="m" vertex="0 0 0 1 0 0 0 1 0 0 0 1"/></asset>'},
    ],
)
def test_what_cannot_affect_the_motion_is_supported(parts):
    assert missing_features(model_with(**parts)) == []


def test_a_field_that_mujoco_adds_later_is_not_ignored():
    class LaterModel:
        """A real model with one more field."""

        def __init__(self, magnetism):
            self.body_magnetism = np.array(magnetism)
            self._model = model_with()

        def __getattr__(self, name):
            return getattr(self._model, name)

        def __dir__(self):
            return [*dir(self._model), "body_magnetism"]

    assert missing_features(LaterModel([0.0, 0.0])) == []
    assert missing_features(LaterModel([0.0, 2.0])) == ["body_magnetism"]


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
        ("Pusher-v5", {}, "cylinder geoms"),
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
