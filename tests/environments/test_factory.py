"""The errors for an environment that cannot be made."""

import sys

import gymnasium
import pytest
from gymnasium.envs.classic_control.cartpole import CartPoleEnv
from gymnasium.envs.registration import EnvSpec

import es_engine as es
from es_engine.rollouts.envs.factory import EnvFactory


@pytest.fixture
def register(monkeypatch):
    """`register(entry_point)` returns the id of an environment that is registered until the test ends."""

    def add(entry_point):
        monkeypatch.setitem(gymnasium.registry, "Own-v0", EnvSpec("Own-v0", entry_point))
        return "Own-v0"

    return add


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("Pendulum-v1", {"gg": 1}, "unknown argument of Pendulum-v1 'gg'; did you mean 'g'"),
        ("Hopper-v5", {"width": 64, "healthy_rewrad": 1}, "'healthy_rewrad'; did you mean 'healthy_reward'"),
        ("Hopper-v5", {"width": 64, "frame_skip": "four"}, "cannot make Hopper-v5 with"),
        ("Pendulum-v9", {}, "did you mean 'Pendulum-v1'"),
    ],
)
def test_a_wrong_argument_or_version_of_a_registered_environment_is_named(name, arguments, message):
    with pytest.raises(es.UsageError, match=message):
        EnvFactory(name, arguments).make()


class SizedPole(CartPoleEnv):
    """It has an argument of its own, and passes the others on."""

    def __init__(self, size=1, **others):
        self.cells = size + 1
        super().__init__(**others)


def make_from_dict(keywords):
    return CartPoleEnv(**keywords)


@pytest.mark.parametrize(
    "make",
    [
        SizedPole,
        lambda **keywords: CartPoleEnv(**keywords),
        lambda **keywords: gymnasium.make("CartPole-v1", **keywords),
        lambda **keywords: make_from_dict(keywords),
    ],
)
def test_a_keyword_that_a_factory_passes_on_is_a_usage_error(make):
    with pytest.raises(es.UsageError, match=r"cannot call own: .*'gravity'"):
        EnvFactory("own", {"gravity": 1}, factory=make).make()


@pytest.mark.parametrize(
    "make",
    [SizedPole, lambda **keywords: SizedPole(**keywords), lambda **keywords: keywords["size"] + 1],
)
def test_a_fault_inside_a_factory_keeps_its_type(make):
    factory = EnvFactory("own", {"size": "large", "render_mode": None}, factory=make)
    with pytest.raises(TypeError, match="can only concatenate"):
        factory.make()


def test_a_fault_in_a_factorys_own_fallback_keeps_its_type():
    def make(**keywords):
        try:
            return CartPoleEnv(**keywords)
        except TypeError:
            return keywords["size"] + 1

    with pytest.raises(TypeError, match="can only concatenate"):
        EnvFactory("own", {"size": "large"}, factory=make).make()


def test_a_registered_class_offers_only_its_named_arguments(register):
    with pytest.raises(es.UsageError, match=r"did you mean 'size'\? \(choices: size, max_episode_steps\)"):
        EnvFactory(register(SizedPole), {"sise": 2}).make()


def test_a_registered_class_of_the_old_gym_is_named(register):
    old_base = type("Env", (), {"__module__": "gym.core"})  # Gymnasium, too, knows the old Gym only by this name.
    name = register(type("Old", (old_base,), {}))
    with pytest.raises(es.UsageError, match=r"is a class of the old Gym.*es.from_gym"):
        EnvFactory(name).make()


def test_a_missing_simulator_is_named_with_its_extra(monkeypatch):
    for module in list(sys.modules):
        if module.startswith("gymnasium.envs.box2d"):
            monkeypatch.delitem(sys.modules, module)
    monkeypatch.setitem(sys.modules, "Box2D", None)  # Python then refuses to import it.
    with pytest.raises(es.UsageError, match=r"pip install 'es-engine\[box2d\]'"):
        EnvFactory("LunarLander-v3").make()


def test_any_other_missing_module_is_passed_on(register):
    with pytest.raises(es.UsageError, match="cannot make Own-v0: No module named 'no_such_simulator'"):
        EnvFactory(register("no_such_simulator:Env")).make()
