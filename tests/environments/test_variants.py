"""A user's variant of one of Gymnasium's tasks is never trained as the stock task, and the stock task stays fast."""

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.classic_control import AcrobotEnv, CartPoleEnv, PendulumEnv, acrobot
from gymnasium.envs.mujoco import humanoid_v5
from gymnasium.envs.mujoco.hopper_v5 import HopperEnv
from gymnasium.envs.mujoco.mujoco_env import MujocoEnv
from gymnasium.envs.registration import EnvSpec, WrapperSpec
from gymnasium.wrappers import TimeLimit

import es_engine as es
from es_engine.rollouts.tasks import NotCompiled, compiled_task


@pytest.fixture
def register(monkeypatch):
    """`register(entry_point)` returns the id of an environment that is registered until the test ends."""

    def add(entry_point, name="Own-v0", **more):
        monkeypatch.setitem(gymnasium.registry, name, EnvSpec(name, entry_point, max_episode_steps=50, **more))
        return name

    return add


def edited(cls, **attributes):
    def make():
        env = cls()
        vars(env).update(attributes)
        return env

    return make


class Narrow(CartPoleEnv):
    """A subclass may change anything."""


class Proxy(gymnasium.Env):
    """It wraps a task without being one of Gymnasium's wrappers."""

    spec = property(lambda self: self.env.spec)

    def __init__(self):
        self.env = CartPoleEnv()
        self.observation_space = self.env.observation_space
        self.action_space = self.env.action_space

    @property
    def unwrapped(self):
        return self.env


@pytest.mark.parametrize(
    ("entry_point", "reason"),
    [
        (edited(CartPoleEnv, x_threshold=0.3), "x_threshold was changed"),
        (edited(CartPoleEnv, kinematics_integrator="semi-implicit"), "kinematics_integrator was changed"),
        (edited(CartPoleEnv, reset=lambda **_: None), "reset was changed"),
        (edited(PendulumEnv, max_speed=7), "max_speed was changed"),
        (edited(AcrobotEnv, AVAIL_TORQUE=[-1.0, 0.0, 2.0]), "AVAIL_TORQUE was changed"),
        (edited(AcrobotEnv, action_space=gymnasium.spaces.Discrete(2)), "action_space was changed"),
        (edited(HopperEnv, control_cost=lambda action: 0.0), "control_cost was changed"),
        (Narrow, "no compiled form"),
        (Proxy, "the wrapper Proxy"),
    ],
)
@pytest.mark.parametrize("name", ["Own-v0", "CartPole-v1"])
def test_an_entry_points_variant_runs_as_itself(entry_point, reason, name, register, problem_of):
    problem = problem_of(register(entry_point, name), policy="linear", preset="none")
    assert problem.runner == "gymnasium"
    assert reason in problem.reason


@pytest.mark.parametrize(
    ("name", "owner", "member", "value"),
    [
        ("Acrobot-v1", AcrobotEnv, "MAX_VEL_1", 9.0),
        ("Acrobot-v1", AcrobotEnv, "_terminal", lambda self: False),
        ("Acrobot-v1", acrobot, "bound", lambda x, low, high: x),
        ("CartPole-v1", TimeLimit, "step", lambda self, action: self.env.step(action)),
        ("Hopper-v5", HopperEnv, "is_healthy", True),
        ("Hopper-v5", HopperEnv, "do_simulation", lambda self, action, frames: None),
        ("Hopper-v5", MujocoEnv, "dt", property(lambda self: 1.0)),
        ("Humanoid-v5", humanoid_v5, "mass_center", lambda model, data: data.qpos[:2]),
    ],
)
def test_a_patched_class_or_module_is_a_variant(name, owner, member, value, monkeypatch):
    compiled_task(gymnasium.make(name))
    monkeypatch.setattr(owner, member, value, raising=False)
    with pytest.raises(NotCompiled, match=f"whose {member} was changed"):
        compiled_task(gymnasium.make(name))


def test_a_registered_wrapper_is_a_variant(register, problem_of):
    clip = WrapperSpec("ClipReward", "gymnasium.wrappers:ClipReward", {"min_reward": 0, "max_reward": 0.5})
    problem = problem_of(register(CartPoleEnv, additional_wrappers=(clip,)), policy="linear")
    assert problem.reason == "the wrapper ClipReward has no compiled form"


def used_cartpole():
    env = CartPoleEnv()
    env.reset(seed=1)
    env.step(0)
    env.note = "no step reads this"
    return env


@pytest.mark.parametrize(
    ("entry_point", "arguments"),
    [
        ("gymnasium.envs.classic_control:CartPoleEnv", {"sutton_barto_reward": True}),
        (PendulumEnv, {"g": 3.0}),
        (lambda: PendulumEnv(g=3.0), {}),
        (used_cartpole, {}),
    ],
)
def test_a_stock_task_under_another_id_is_compiled(entry_point, arguments, register, problem_of):
    assert problem_of(register(entry_point, kwargs=arguments), policy="linear").runner == "compiled"


def heavy_hopper():
    env = HopperEnv(reset_noise_scale=0.0)
    env.model.opt.gravity[2] = -4.0
    env.model.actuator_gear[:, 0] *= 0.5
    env.model.dof_damping[3:] = 3.0
    env._healthy_reward = 2.0
    return env


@pytest.mark.parametrize(("physics", "runner"), [("mujoco", "compiled"), ("simd", "simd")])
def test_an_edited_robot_is_simulated_as_edited(physics, runner, register, problem_of, roll_out):
    name = register(heavy_hopper)
    assert problem_of(name, policy="linear", physics=physics).runner == runner
    found = roll_out(name, limit=10, policy="linear", physics=physics).results
    expected = roll_out(name, limit=10, policy="linear", compile=False).results
    np.testing.assert_allclose(found.returns, expected.returns, rtol=1e-3)


def test_make_vec_steps_a_variant_itself(register):
    name = register(edited(HopperEnv, control_cost=lambda action: 1000.0))
    with pytest.warns(RuntimeWarning, match="control_cost was changed"):
        env = es.make_vec(name, 2)
    env.reset(seed=0)
    _, rewards, *_ = env.step(np.zeros((2, 3)))
    assert (rewards < -900).all()
