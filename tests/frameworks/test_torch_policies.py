"""PyTorch modules as policies: which are translated, that all act as the module does, and the way back."""

import copy
import random
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

import es_engine as es
from es_engine.policies.actions import ActionCodec, ActionSettings
from es_engine.policies.architecture import Architecture
from es_engine.policies.filter import FilterSettings
from es_engine.policies.observations import ObservationCodec
from es_engine.policies.pytorch.conversion import torch_network
from es_engine.policies.pytorch.eager import known_modules
from es_engine.references import load_module

NETS_FILE = Path(__file__).with_name("torch_nets.py")
nets = load_module(str(NETS_FILE))
UNBOUNDED = spaces.Box(-np.inf, np.inf, (2,))
SHORT = {"generations": 3, "population": 8, "eval_episodes": 2, "quiet": True}


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)
    known_modules.clear()


def policy_of(module, shape=(4,), action_space=UNBOUNDED):
    observations = ObservationCodec(spaces.Box(-5, 5, shape))
    actions = ActionCodec(action_space, ActionSettings())
    off = FilterSettings(enabled=False)
    network, weights = torch_network("torch:<test>", module, (), observations, actions, 0, off)
    return es.Policy(Architecture(observations, off, network, actions), weights)


def assert_acts_as(policy, module, shift=0.0):
    """Over two episodes, each with a new copy of the module."""
    rng = np.random.default_rng(1)
    for _ in range(2):
        policy.reset()
        fresh = copy.deepcopy(module).eval()
        state = None
        for _ in range(6):
            observation = (shift + rng.standard_normal(policy.observation_space.shape)).astype(np.float32)
            x = torch.tensor(observation, dtype=next(module.parameters()).dtype)[None]
            outputs, state = fresh(x, state) if isinstance(module, nets.Recurrent) else (fresh(x), None)
            outputs = outputs.detach().numpy().ravel()
            is_choice = isinstance(policy.action_space, spaces.Discrete)
            np.testing.assert_allclose(policy.act(observation), outputs.argmax() if is_choice else outputs, atol=2e-5)


def assert_round_trip(policy, module):
    """Other weights, exported and loaded into the user's class, act as the policy does. What is frozen stays."""
    assert_acts_as(policy, module)
    policy.weights = policy.weights + np.random.default_rng(2).normal(0, 0.2, len(policy.weights))
    es.export(policy, "policy.pt")
    loaded = copy.deepcopy(module)
    loaded.load_state_dict(torch.load("policy.pt", weights_only=True))
    assert_acts_as(policy, loaded)
    for old, new in zip(module.parameters(), loaded.parameters(), strict=True):
        assert old.requires_grad or torch.equal(old, new)


def partly_frozen():
    module = nets.sequential()
    module[0].requires_grad_(False)
    return module


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (nets.sequential, (4,)),
        (partly_frozen, (4,)),
        (lambda: nn.Linear(4, 2, bias=False), (4,)),
        (nets.Net, (2, 2)),
        (lambda: nets.Net(lambda self, x: self.head(self.hidden(x.transpose(1, 2).flatten(1)).relu())), (2, 2)),
        (lambda: nets.Recurrent(nn.GRU(4, 3, num_layers=2, batch_first=True)), (4,)),
        (lambda: nets.Recurrent(nn.LSTM(4, 3, batch_first=True)), (4,)),
        (lambda: nets.Recurrent(nn.GRUCell(4, 3)), (4,)),
        (lambda: nets.Recurrent(nn.LSTMCell(4, 3)), (4,)),
        (lambda: nets.Pixels(channels_last=False), (2, 7, 6)),
        (lambda: nets.Pixels(channels_last=True), (7, 6, 2)),
    ],
)
def test_the_kernels_run_a_chain_of_their_layers(make, shape):
    module = make()
    policy = policy_of(module, shape)
    assert policy.architecture.network.fallback_reason is None
    assert_round_trip(policy, module)


def test_a_last_softmax_is_left_out_only_for_one_choice():
    module = nn.Sequential(nets.sequential(), nn.Softmax(dim=-1))
    assert policy_of(module, action_space=spaces.Discrete(2)).architecture.network.fallback_reason is None
    assert "Softmax" in policy_of(module).architecture.network.fallback_reason
    module[1].dim = 0  # over the batch, so that all outputs are 1
    assert "other outputs" in policy_of(module, action_space=spaces.Discrete(2)).architecture.network.fallback_reason


def counting(self, x):
    self.steps += 1
    return self.head(x) if self.steps < 5 else -self.head(x)


def counting_in_a_buffer():
    def body(self, x):
        self.time.add_(1)
        return self.head(x) if self.time < 50 else -self.head(x)

    module = nets.Net(body)
    module.register_buffer("time", torch.zeros(()))
    return module


def hooked():
    module = nets.sequential()
    module[0].register_forward_hook(lambda layer, x, outputs: outputs.clamp(-50, 50))
    return module


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: nn.Sequential(nn.Linear(4, 2), nn.BatchNorm1d(2)), "BatchNorm1d"),
        (lambda: nets.Net(lambda self, x: self.head(x.clamp(-50, 50))), "clamp"),
        (lambda: nets.Net(lambda self, x: self.head(x + self.hidden(x))), "add"),
        (lambda: nets.Net(lambda self, x: self.head(x) if x.sum() < 50 else x[:, :2]), "needs the values"),
        (lambda: nets.Net(lambda self, x: self.head(self.hidden(self.hidden(x)))), "used twice"),
        (lambda: nets.Net(lambda self, x: self.hidden(x)[:, :2]), "another order"),
        (lambda: nets.Net(counting), "its own attributes"),
        (counting_in_a_buffer, "its own attributes"),
        (lambda: nets.Net(lambda self, x: self.head(x.clamp(-5, 5) if torch.is_tensor(x) else x)), "other outputs"),
        (lambda: nets.Net(lambda self, x: self.head(x if torch.rand(1) > 1e-9 else -x)), "random numbers"),
        (hooked, "hooks"),
        (nets.Remembering, "its own attributes"),
        (lambda: nets.Recurrent(nn.RNNCell(4, 3)), "RNNCell"),
        (lambda: nets.sequential().double(), "float64"),
    ],
)
def test_pytorch_runs_any_other_module(make, reason):
    module = make()
    policy = policy_of(module)
    assert reason in policy.architecture.network.fallback_reason
    assert_round_trip(policy, module)


def test_a_module_runs_on_one_thread_and_its_noise_repeats():
    def body(self, x):
        return self.head(x) + torch.randn(2) + 1000 * (torch.get_num_threads() - 1)

    threads = torch.get_num_threads()
    policy = policy_of(nets.Net(body))
    generator_state = torch.get_rng_state()
    first = [policy.act(np.ones(4)).tolist() for _ in range(2)]
    assert first[0] != first[1]
    assert np.abs(first).max() < 100
    policy.reset()
    assert [policy.act(np.ones(4)).tolist() for _ in range(2)] == first
    assert torch.equal(torch.get_rng_state(), generator_state)
    assert torch.get_num_threads() == threads


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: nn.Linear(5, 2), r"cannot be called on a batch of shape \(1, 4\): mat1"),
        (lambda: nn.Linear(4, 3), "has 3 outputs"),
        (lambda: nn.Linear(4, 2).requires_grad_(False), "no parameter to search"),
        (lambda: nets.Net(lambda self, x: {"mean": self.head(x)}), "must return one tensor"),
        (lambda: nets.Net(lambda self, x: (self.head(x), self.critic(x))), "must return one tensor"),
        (lambda: nets.Net(lambda self, x: self.head(x if random.random() > 1e-9 else -x)), "could not repeat"),
    ],
)
def test_a_module_that_cannot_be_a_policy_is_refused(make, message):
    with pytest.raises(es.UsageError, match=message):
        policy_of(make())


def test_a_module_learns_and_comes_back_with_the_filter_folded_in():
    module = nets.sequential()
    before = copy.deepcopy(module.state_dict())
    run = es.train("CartPole-v1", policy=module, filter={"enabled": True}, out="run", quiet=True)
    assert run.settings["algorithm"] == "snes"
    assert module.training
    assert all(torch.equal(before[key], value) for key, value in module.state_dict().items())
    assert "folded into the first layer.\nWith the outputs y, the action is argmax(y[0:2])" in str(
        es.export(run, "p.pt")
    )
    module.load_state_dict(torch.load("p.pt"))
    assert run.policy.filter.count > 0
    assert_acts_as(run.policy, module)
    assert run.eval_return > 400


def test_a_module_that_pytorch_runs_resumes_and_needs_its_code():
    module = nets.Remembering()
    es.train("CartPole-v1", policy=module, out="run", **SHORT | {"generations": 1})
    known_modules.clear()
    with pytest.raises(es.UsageError, match="no file holds its code"):
        es.train("run", generations=2, quiet=True)
    run = es.train("CartPole-v1", policy=module, out="run", **SHORT)
    straight = es.train("CartPole-v1", policy=module, out="straight", **SHORT)
    assert run.centre.weights.tolist() == straight.centre.weights.tolist()
    returns = es.evaluate(run, episodes=2)["returns"]

    known_modules.clear()
    with pytest.raises(es.UsageError, match=r"module=Net\(\)"):
        es.load_policy("run").act(np.zeros(4))
    with pytest.raises(es.UsageError, match="does not fit"):
        es.load_policy("run", module=nets.sequential())
    edited = nets.Remembering()
    edited.head.register_forward_hook(lambda layer, x, outputs: 2 * outputs)
    with pytest.raises(es.UsageError, match="does not compute what"):
        es.load_policy("run", module=edited)
    assert es.evaluate("run", episodes=2, module=nets.Remembering())["returns"] == returns
    assert "Not checked" in str(es.export("run", "policy.pt"))
    module.load_state_dict(torch.load("policy.pt"))
    assert_acts_as(es.load_policy("run", module=nets.Remembering()), module)
    with pytest.raises(es.UsageError, match="use a PyTorch state_dict"):
        es.export("run", "policy.onnx")


def test_a_factory_follows_the_seed_and_a_filter_that_cannot_be_folded_is_refused():
    shutil.copy(NETS_FILE, "my_nets.py")
    options = SHORT | {"policy": "torch:my_nets.py:normalised", "filter": {"enabled": True}, "generations": 1}
    runs = [es.train("CartPole-v1", seed=seed, out=str(index), **options) for index, seed in enumerate([0, 0, 1])]
    assert runs[0].centre.weights.tolist() == runs[1].centre.weights.tolist() != runs[2].centre.weights.tolist()
    known_modules.clear()
    assert es.evaluate("0", episodes=1)["return_mean"] > 0
    with pytest.raises(es.UsageError, match="can hold the filter only in a first Linear"):
        es.export("0", "policy.pt")
    Path("my_nets.py").write_text(NETS_FILE.read_text().replace("nn.ELU()", "nn.ELU(1.0001)"))
    with pytest.warns(RuntimeWarning, match="my_nets.py has changed"):
        es.evaluate("0", episodes=1)


def test_two_modules_of_one_class_are_not_taken_for_each_other():
    for limit in (10, 1):
        module = nets.Net(lambda self, x, limit=limit: self.head(x.clamp(-limit, limit)))
        policy_of(module).save(f"{limit}.h5")
    x = np.full(4, 4.0)
    wide, narrow = es.load_policy("10.h5"), es.load_policy("1.h5")
    assert wide.act(x).tolist() != wide.act(x / 4).tolist()
    assert narrow.act(x).tolist() == narrow.act(x / 4).tolist()


def test_a_translated_run_resumes_without_its_module_and_without_a_warning(recwarn):
    es.train("CartPole-v1", policy=nets.sequential(), out="run", **SHORT)
    assert es.train("run", generations=4, quiet=True).generation == 4
    assert not [warning for warning in recwarn if "changed" in str(warning.message)]


def test_a_linear_policy_without_a_bias_gets_one_for_its_filter():
    run = es.train("CartPole-v1", filter={"clip": np.inf}, out="run", **SHORT)
    assert not run.settings["network"]["bias"]
    es.export(run, "policy.pt")
    module = nn.Sequential(nn.Linear(4, 2))
    module.load_state_dict(torch.load("policy.pt"))
    assert_acts_as(run.policy, module)


def test_a_built_in_policy_becomes_a_sequential():
    space = spaces.Box(-5, 5, (4,))
    policy = es.Policy.new(space, UNBOUNDED, "mlp:8")
    policy.weights = np.random.default_rng(0).normal(0, 0.3, len(policy.weights))
    policy.filter = policy.filter.with_moments(np.array([9, 1, 1, 1, 1, 0.8, 1, 2, 3.0]))
    report = str(es.export(policy, "policy.pt"))
    assert "into nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2))." in report
    assert "without its clip: the module differs beyond 10 stds" in report
    module = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2))
    module.load_state_dict(torch.load("policy.pt"))
    assert_acts_as(policy, module, shift=1.0)

    policy.filter = policy.filter.with_moments(np.array([9, 0, 0, 0, 0, 0.1, 0.1, 0.1, 0.1]))
    with pytest.raises(es.EngineError, match="cannot hold the filter's clip"):
        es.export(policy, "policy.pt")
    torch.save(module.state_dict(), "own.pt")
    with pytest.raises(es.UsageError, match="not an earlier export"):
        es.export(policy, "own.pt")
    with pytest.raises(es.UsageError, match="gru:32 is neither"):
        es.export(es.Policy.new(space, UNBOUNDED, "gru"), "policy.pt")


def test_the_report_says_how_outputs_become_an_action():
    env = gym.make("Pendulum-v1")
    policy = policy_of(nn.Linear(3, 1), (3,), env.action_space)
    assert "action is clip(2 * y[0:1], -2, 2)." in str(es.export(policy, "policy.pt"))


@pytest.mark.parametrize("name", ["weights.pt", "torch:weights.pt", "torch"])
def test_a_file_of_weights_is_no_policy(name):
    with pytest.raises(es.UsageError, match="torch:module:factory"):
        es.train("CartPole-v1", policy=name)


@pytest.mark.slow
@pytest.mark.parametrize("factory", ["sequential", "normalised", "Remembering"])
def test_any_number_of_ranks_gives_the_same_weights(cli, factory):
    shutil.copy(NETS_FILE, "my_nets.py")
    flags = ["CartPole-v1", "--policy", f"torch:my_nets:{factory}", "--generations", "8", "--population", "64"]
    cli("es-train", *flags, "--out", "alone")
    cli("es-train", *flags, "--out", "children", "--workers", "2")
    cli("es-train", *flags, "--out", "ranks", ranks=3)
    weights = [es.load_policy(f"{out}/checkpoint.h5").weights.tolist() for out in ("alone", "children", "ranks")]
    assert weights[0] == weights[1] == weights[2]
    assert "Checked on" in cli("es-export", "ranks", "policy.pt").stdout
    assert "return" in cli("es-eval", "ranks", "--episodes", "4", "--workers", "2").stdout


@pytest.mark.slow
def test_a_gradient_learner_trains_a_translated_module():
    module = nets.sequential()
    run = es.train("CartPole-v1", policy=module, algorithm="ppo", generations=2, out="run", quiet=True)
    es.export(run, "policy.pt")
    module.load_state_dict(torch.load("policy.pt"))
    assert_acts_as(run.policy, module)
