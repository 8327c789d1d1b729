"""The exports for hardware: the C file under a compiler, the named arrays, and ONNX in float32."""

import dataclasses
import json
import math
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from gymnasium import spaces

import es_engine as es
from es_native.layers import Convolution, Dense

from .test_export import ACTIONS, OBSERVATIONS, episodes_of, graph_in, leaves, random_policy

needs_compiler = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
WARNINGS = ["-pedantic", "-Wall", "-Wextra", "-Werror", "-Wdouble-promotion", "-Wconversion", "-Wshadow", "-Wvla"]
SMALL = ("mlp:3", spaces.Box(-1, 1, (2,)), spaces.Box(-1, 1, (2,)))
POLICIES = {
    "nested": (("gru:5,4", OBSERVATIONS, ACTIONS), {"squash": "tanh"}),
    "nested in float": (("lstm:3,2", OBSERVATIONS["rest"], ACTIONS), {}),
    "binned": (("linear", spaces.Discrete(4), spaces.Box(-1, 2, (2,), np.float64)), {"bins": 5}),
    "pixels": (("cnn", spaces.Box(0, 255, (2, 21, 26), np.uint8), spaces.Box(-9, 9, (2,))), {"squash": "clip"}),
}
# It reads a number that says whether to reset, and an observation. It prints the status and the action.
MAIN = r"""
#include <stdio.h>
#define POLICY_DECLARATIONS_ONLY
#include "policy.c"
int main(void)
{
    static policy_real observation[POLICY_OBSERVATION_SIZE], action[POLICY_ACTION_SIZE];
    policy_state state;
    double number;
    while (scanf("%lf", &number) == 1) {
        if (number > 0) policy_reset(&state);
        for (int k = 0; k < POLICY_OBSERVATION_SIZE && scanf("%lf", &number); k++) observation[k] = (policy_real)number;
        printf("%d", policy_act(&state, observation, action));
        for (int k = 0; k < POLICY_ACTION_SIZE; k++) printf(" %.17g", (double)action[k]);
        printf("\n");
    }
    return 0;
}
"""


def output_of(*command, given=""):
    done = subprocess.run(command, input=given, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def flat(element):
    return np.concatenate([np.ravel(leaf) for leaf in leaves(element)], dtype=float)


def run_c(episodes):
    """Compile policy.c by itself. Returns the status and the action of each step, as rows."""
    Path("main.c").write_text(MAIN)
    output_of("cc", "-std=c99", *WARNINGS, "main.c", "policy.c", "-o", "main")
    rows = [[int(step == 0), *flat(observation)] for episode in episodes for step, observation in enumerate(episode)]
    printed = output_of("./main", given=" ".join(map(str, np.ravel(rows))))
    return np.loadtxt(printed.splitlines(), ndmin=2)


def assert_c_acts_alike(policy):
    episodes, actions = episodes_of(policy)
    expected = [[0, *flat(action)] for episode in actions for action in episode]
    np.testing.assert_allclose(run_c(episodes), expected, atol=2e-5)


def offset_policy(mean, dtype):
    """A policy whose inputs have a std of about 1 around `mean`."""
    return random_policy("mlp:8", spaces.Box(mean - 2, mean + 2, (3,), dtype), spaces.Box(-1, 1, (2,)))


@needs_compiler
@pytest.mark.parametrize("name", POLICIES)
def test_a_c_file_acts_as_the_policy_and_needs_no_library(name):
    arguments, decoding = POLICIES[name]
    policy = random_policy(*arguments, **decoding)
    result = es.export(policy, "policy.c")
    assert result.observations == 500
    assert ("It uses double, because entry 0 of observation[" in result.text) == (name == "nested")
    assert_c_acts_alike(policy)

    for level in ("-O0", "-O2"):
        flags = ["-ffreestanding", "-nostdinc", "-fno-stack-protector", "-fstack-usage", level]
        output_of("cc", "-std=c99", *WARNINGS, *flags, "-c", "policy.c")
        assert output_of("nm", "-u", "policy.o") == ""
        assert not re.search(r" [BbDd] _?policy", output_of("nm", "policy.o"))  # no variable outside the state
        frames = [int(line.split("\t")[1]) for line in Path("policy.su").read_text().splitlines()]
        assert sum(sorted(frames)[-4:]) < 512  # no chain of calls is longer


@needs_compiler
@pytest.mark.parametrize("target", ["policy.c", "policy.npz"])
def test_layers_without_a_bias_and_with_uneven_windows(target):
    policy = random_policy("linear", spaces.Box(-1, 1, (7, 9, 2)), spaces.Box(-9, 9, (2,)), squash="clip")
    convolution = Convolution.over((7, 9, 2), (2, 3), (3, 2), 5, "tanh", bias=False)
    layers = (convolution, Dense(convolution.outputs, 2, bias=False))
    network = dataclasses.replace(policy.architecture.network, layers=layers)
    weights = np.random.default_rng(0).normal(0, 0.3, network.size)
    policy = es.Policy(dataclasses.replace(policy.architecture, network=network), weights)
    assert es.export(policy, target).difference < 1e-5


@needs_compiler
def test_the_weights_in_a_c_file_are_exact():
    policy = random_policy("linear", spaces.Box(-1, 1, (50,)), spaces.Discrete(4))
    rng = np.random.default_rng(0)
    policy.weights = [-0.0, 1e-45, *(rng.normal(size=202) * 10.0 ** rng.integers(-37, 30, 202))]
    es.export(policy, "policy.c")
    loop = 'for (int k = 0; k < 200; k++) printf("%a ", (double)policy_layer_0_kernel[k]);'
    Path("main.c").write_text(f'#include <stdio.h>\n#include "policy.c"\nint main(void) {{ {loop} }}\n')
    output_of("cc", "-std=c99", *WARNINGS, "main.c", "-o", "main")
    found = np.float32([float.fromhex(word) for word in output_of("./main").split()])
    assert found.tobytes() == policy.weights[:200].tobytes()


@needs_compiler
def test_a_bad_observation_changes_neither_the_action_nor_the_memory():
    policy = random_policy("lstm:3", spaces.Tuple([spaces.Box(-1, 1, ()), spaces.Discrete(3)]), SMALL[2])
    es.export(policy, "policy.c")
    good = [(0.5, 1), (3e38, 2)]
    bad = [(math.nan, 0), (math.inf, 0), (-math.inf, 0), (0, 3), (0, -1), (0, 0.5), (0, math.nan)]
    first, second = (policy.act(observation) for observation in good)
    expected = [[0, *first], *[[1, *first]] * len(bad), [0, *second]]
    np.testing.assert_allclose(run_c([[good[0], *bad, good[1]]]), expected, atol=2e-5)
    refused = subprocess.run(["cc", "-ffast-math", "-c", "policy.c"], capture_output=True, text=True)
    assert "-fno-fast-math" in refused.stderr


@needs_compiler
def test_c_rounds_a_half_to_the_even_integer():
    policy = es.Policy.new(spaces.Box(-9, 9, (1,)), spaces.Box(-(10**9), 10**9, (1,), np.int64), "linear")
    policy.weights = [1, 0]
    es.export(policy, "policy.c")
    values = [-2.5, -1.5, -0.6, 0.5, 1.5, 2.5, 2.6]
    assert run_c([values])[:, 1].tolist() == np.rint(values).tolist()


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
def test_two_policies_share_a_cpp_program_and_the_users_text_stays_text():
    keys = ["*/ oops /*", "??/", "a\\\n", "é\0\ud800", "policy_act $steps"]
    odd = spaces.Dict({key: spaces.Discrete(2) for key in keys})
    es.export(random_policy("gru:2", odd, odd), "-2 é*??.left.c")
    es.export(random_policy(*SMALL), "Right-Leg.c")
    Path("-2 é*??.left.c").rename("left.c")
    assert "observation['policy_act $steps']" in Path("left.c").read_text(encoding="ascii")
    output_of("cc", "-std=c99", *WARNINGS, "-c", "left.c", "Right-Leg.c")
    program = """
        #include "left.c"
        #include "Right-Leg.c"
        #include "Right-Leg.c"
        int main() {
            policy_2_left_state left = {};
            right_leg_state right = {};
            float observation[POLICY_2_LEFT_OBSERVATION_SIZE] = {}, action[POLICY_2_LEFT_ACTION_SIZE];
            return policy_2_left_act(&left, observation, action) + right_leg_act(&right, observation, action);
        }
    """
    Path("main.cpp").write_text(program)
    for defined_elsewhere in ([], ["-DRIGHT_LEG_DECLARATIONS_ONLY", "Right-Leg.o"]):
        output_of("c++", "-std=c++11", *WARNINGS, "main.cpp", *defined_elsewhere, "-o", "main")
        output_of("./main")


@needs_compiler
@pytest.mark.parametrize("compiler", ["cc -c", "false", "true", "no-such-compiler", "cc '", "cc; touch made"])
def test_a_compiler_whose_programs_do_not_run_here_gives_way_to_cc(compiler, monkeypatch):
    monkeypatch.setenv("CC", compiler)
    with pytest.warns(RuntimeWarning, match="builds no program that runs here"):
        assert es.export(random_policy(*SMALL), "policy.c").observations == 500
    assert os.listdir() == ["policy.c"]


def test_without_a_compiler_a_c_file_is_written_and_said_to_be_unchecked(monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CC", raising=False)
    with pytest.warns(RuntimeWarning, match="cannot check with cc"):
        result = es.export(random_policy(*SMALL), "policy.c")
    assert "Not checked" in result.text
    assert result.observations == 0
    assert math.isnan(result.difference)
    assert result.path.exists()


@needs_compiler
@pytest.mark.parametrize(
    ("compiler", "message"), [("cc -ffast-math", "cannot compile.*NaN"), ("cc -Dfloat=int", "nothing was written")]
)
def test_a_failed_check_keeps_the_older_c_file(compiler, message, monkeypatch):
    es.export(random_policy("linear", *SMALL[1:]), "policy.c")
    older = Path("policy.c").read_text()
    monkeypatch.setenv("CC", compiler)
    with pytest.raises(es.EngineError, match=message):
        es.export(random_policy(*SMALL), "policy.c")
    assert os.listdir() == ["policy.c"]
    assert Path("policy.c").read_text() == older


@pytest.mark.slow
def test_a_command_that_is_told_to_end_keeps_the_older_file(cli):
    es.train("CartPole-v1", generations=1, population=4, quiet=True, out="run")
    Path("out").mkdir()
    Path("out/policy.c").touch()
    Path("compiler.sh").write_text(f"kill -{signal.SIGTERM.value} $PPID")
    cli("es-export", "run", "out/policy.c", variables={"CC": "sh compiler.sh"}, status=130)
    assert {path.name: path.read_text() for path in Path("out").iterdir()} == {"policy.c": ""}


def test_what_c_cannot_hold_is_refused():
    policy = random_policy(*SMALL)
    policy.weights = [math.inf, *policy.weights[1:]]
    with pytest.raises(es.UsageError, match="layer_0_kernel holds NaN or an infinity"):
        es.export(policy, "policy.c")
    with pytest.raises(es.UsageError, match="up to 5,000,000 weights"):
        es.export(es.Policy.new(*SMALL[1:], "mlp:2300,2300"), "policy.c")
    tree = random_policy(*SMALL).tree()
    tree["architecture"]["network"]["layers"][0]["activation"] = "tanh(1) + 0"
    with pytest.raises(es.UsageError, match="unknown activation"):
        es.export(es.Policy.from_tree(tree), "policy.c")
    assert not os.listdir()


@pytest.mark.parametrize("name", POLICIES)
def test_an_archive_is_read_back_and_replaces_only_an_export(name):
    arguments, decoding = POLICIES[name]
    es.export(random_policy(*SMALL), "policy.npz")
    assert es.export(random_policy(*arguments, **decoding), "policy.npz").difference < 1e-4
    np.savez("mine.npz", weights=[1])
    with pytest.raises(es.UsageError, match="not an earlier export"):
        es.export(random_policy(*SMALL), "mine.npz")


def test_an_archive_names_its_arrays():
    policy = random_policy("gru:3", spaces.Discrete(2, start=4), spaces.Discrete(5))
    es.export(policy, "policy.npz")
    arrays = dict(np.load("policy.npz", allow_pickle=False))
    names = ["layer_0_kernel", "layer_0_recurrent_kernel", "layer_0_bias", "layer_1_kernel", "layer_1_bias"]
    assert np.concatenate([arrays[name].ravel() for name in names]).tobytes() == policy.weights.tobytes()
    assert (arrays["layers"], arrays["layer_0_kind"], arrays["layer_1_activation"]) == (2, "GRU", "linear")
    assert arrays["observation_categories"].tolist() == [4, 5]
    assert arrays["filter_mean"].tolist() == policy.filter.mean.tolist()


def test_float32_onnx_has_no_float64_and_keeps_to_the_bounds():
    observations = spaces.Tuple([spaces.Box(-1, 1, (2,), np.float64), spaces.Discrete(3)])
    actions = spaces.Tuple([spaces.Box(-0.1, 0.1, (9,), np.float64), ACTIONS])  # the nearest float32 is beyond 0.1
    policy = random_policy("lstm:4", observations, actions)
    policy.weights = policy.weights * 2
    assert "float64" not in es.export(policy, "policy.onnx", float32=True).text
    graph = onnx.shape_inference.infer_shapes(onnx.load("policy.onnx"), strict_mode=True).graph
    types = {value.type.tensor_type.elem_type for value in [*graph.input, *graph.value_info, *graph.output]}
    assert onnx.TensorProto.DOUBLE not in types | {constant.data_type for constant in graph.initializer}

    inputs = {"observation_0": np.float32([[1, -1]]), "observation_1": np.array([0]), "memory": np.ones((1, 8), "f")}
    largest = float(np.abs(graph_in("policy.onnx")(inputs)["action_0"]).max())
    assert 0.1 - 1e-8 < largest <= 0.1


@pytest.mark.parametrize("target", ["policy.onnx", pytest.param("policy.c", marks=needs_compiler)])
def test_float32_keeps_a_small_signal_on_a_large_mean_or_is_refused(target):
    # Near 1e6, float32 has steps of 0.06. An observation in float32 is exact, and only its mean needs care.
    assert es.export(offset_policy(1e6, np.float32), target, float32=True).difference < 1e-5
    with pytest.raises(es.UsageError, match=r"entry 0 of the observation has a mean of 1e\+06 and a std of 1\."):
        es.export(offset_policy(1e6, np.float64), target, float32=True)
    # The check sees what rounding the observation costs.
    assert 1e-5 < es.export(offset_policy(5e3, np.float64), target, float32=True).difference < 1e-3
    assert es.export(offset_policy(5e3, np.float64), target).difference < 1e-5


@pytest.mark.parametrize(
    ("space", "cause"),
    [(spaces.Box(1e9, 1e9 + 1, (1,), np.float64), "varies by 0.5 near"), (spaces.Discrete(2, start=2**30), "integers")],
)
def test_float32_is_refused_for_actions_that_it_cannot_tell_apart(space, cause):
    with pytest.raises(es.UsageError, match=f"too coarse.*the action.* {cause}"):
        es.export(random_policy("linear", SMALL[1], space), "policy.onnx", float32=True)


@pytest.mark.parametrize("target", ["policy.py", "policy.npz", "policy.keras", "policy"])
def test_float32_is_refused_for_the_other_formats(target):
    with pytest.raises(es.UsageError, match="--float32 goes with an ONNX file"):
        es.export(random_policy(*SMALL), target, float32=True)


@pytest.mark.parametrize("float32", [False, True])
def test_onnx_has_the_spaces_in_its_metadata(float32):
    observations = spaces.Dict({'é"': spaces.Box(-np.inf, 2, (1, 2), np.float64)})
    es.export(random_policy("linear", observations, spaces.Discrete(3, start=7)), "policy.onnx", float32=float32)
    metadata = {entry.key: json.loads(entry.value) for entry in onnx.load("policy.onnx").metadata_props}
    box = {"kind": "Box", "low": [["-inf", "-inf"]], "high": [[2, 2]], "dtype": "float64", "shape": [1, 2]}
    assert metadata == {
        "observation_space": {"kind": "Dict", "keys": ['é"'], "spaces": [box]},
        "action_space": {"kind": "Discrete", "n": 3, "start": 7, "dtype": "int64"},
    }
