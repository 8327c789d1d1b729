"""Text and numbers as users type them in flags and files: each arrives as meant, or the user is told."""

import json
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import es_engine as es
from es_engine.assignments import assignment
from es_engine.cli.command import Parser
from es_engine.cli.flags import add_training_flags, training_keywords
from es_engine.experiments.tuning.space import read_space
from es_engine.training.config.parse import read_request
from es_engine.training.config.resolve import resolve_new

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def argument(text):
    return assignment("--env-arg", f"key={text}")[1]


def resolved(*words):
    arguments = add_training_flags(Parser("es-train", "")).parse_args(words)
    return resolve_new(read_request(arguments.target, training_keywords(arguments))).settings.flat()


@pytest.mark.parametrize(
    "text",
    [
        *("3#north", '"wet" # and cold', "[1] # one", "true#", "1,2#3", "#fff", "1\nspeed = 2", "[1]\n[other]"),
        *("2024-01-01T10:00:00Z", "2024-01-01", "10:00:00.5", "007", "0,050", "1,05", "12e4567", "1.2.3", "4x4"),
        *("'a' 'b'", "1j", "...", "1+2j", "- 5", "b'x'", "a,b", "[a, b]", " two ", "line\n", "", "_", "50M", "yes"),
    ],
)
def test_text_arrives_as_typed(text):
    assert argument(text) == text
    assert assignment("--set", f"env_args.key={text}")[1] == text


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        *[("0", 0), ("-3", -3), (".5", 0.5), ("5.", 5.0), ("0.10", 0.1), ("9.80", 9.8), ("1e-3", 1e-3)],
        *[("1_000", 1000), ("0x10", 16), ("-inf", -float("inf")), (str(2**70), 2**70), (" 7", 7)],
        *[("'1.10'", "1.10"), ('"a#b"', "a#b"), ("r'a'", "a"), ("1,2,3", [1, 2, 3]), ("0.2,1", [0.2, 1])],
        *[("(84,84)", (84, 84)), ("[(1, None)]", [(1, None)]), ("{a = [true]}", {"a": [True]})],
        ("[1, # one\n 2]", [1, 2]),
    ],
)
def test_a_clear_value_is_read_without_a_warning(text, meant):
    assert repr(argument(text)) == repr(meant)


@pytest.mark.parametrize(
    ("text", "read"),
    [("1,000", 1000), ("100,200,300", 100_200_300), ("1,5", [1, 5]), ("1_0", 10), ("1.10", 1.1), ("007.5", 7.5)],
)
def test_an_ambiguous_argument_is_read_with_a_warning(text, read):
    with pytest.warns(RuntimeWarning, match=f"key={text} is read as"):
        assert argument(text) == read


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.text("0123456789abe#,._-+:='\"[](){} \n", max_size=8))
@pytest.mark.filterwarnings("ignore")
def test_any_text_can_be_given_in_quotes_and_none_loses_a_comment(text):
    assert argument(json.dumps(text)) == text
    assert argument(f"1#{text}") == f"1#{text}"


@pytest.mark.parametrize(
    "words",
    [
        ["--sigma", "0,050"],
        ["--learning-rate", "1,5"],
        ["--set", "sigma=0,050"],
        ["--set", "actions.noise=0,050"],
        ["--timesteps", "0,500M"],
        ["--timesteps", "1.000,000"],
        ["--target-return=-0,500"],
        ["--checkpoint-every", "1,5h"],
        ["--max-time", "1" * 101],
    ],
)
def test_a_decimal_comma_is_refused(words):
    with pytest.raises(es.UsageError, match="must be"):
        resolved(*words)


@pytest.mark.parametrize(
    ("words", "key", "read"),
    [
        (["--sigma", "1,500"], "optimizer.sigma", 1500),
        (["--target-return", "1,500"], "target_return", 1500),
        (["--set", "checkpoint_every=1,000"], "checkpoint_every", 1000),
        (["--timesteps", "1,500k"], "timesteps", 1_500_000),
        (["--timesteps", "50.000"], "timesteps", 50),
    ],
)
def test_an_ambiguous_number_is_read_with_a_warning(words, key, read):
    with pytest.warns(RuntimeWarning, match="is read as") as caught:
        assert resolved(*words)[key] == read
    assert len(caught) == 1


def test_a_count_may_have_commas():
    found = resolved("--timesteps", "50,000", "--population", "1,000", "--set", "rollout.max_steps=2,000")
    assert (found["timesteps"], found["optimizer.population"], found["rollout.max_steps"]) == (50_000, 1000, 2000)
    assert resolved("--set", "rollout.reward_clip=-1,1")["rollout.reward_clip"] == (-1, 1)
    assert resolved("--set", "rollout.reward_clip=0,1")["rollout.reward_clip"] == (0, 1)


def test_a_space_is_read_by_the_same_rules():
    with pytest.raises(es.UsageError, match=r"a decimal mark is a point: 0\.050"):
        read_space({"sigma": ["0,050", "0,100"]})
    with pytest.warns(RuntimeWarning, match="two choices"):
        assert read_space({"sigma": (0.1, 1.0)}) == {"optimizer.sigma": [0.1, 1.0]}


@pytest.mark.parametrize("text", ["", "\n# to do\n", "\ufeff", "[optimizer]\n", "format_version = 1\n"])
def test_an_empty_file_is_refused(text):
    Path("a.toml").write_text(text)
    with pytest.raises(es.UsageError, match=r"a\.toml holds no settings"):
        resolved("a.toml")
    assert resolved("a.toml", "--set", "env=Pendulum-v1")["env"] == "Pendulum-v1"


def test_only_a_file_without_an_environment_warns_of_the_default():
    Path("a.toml").write_text("seed = 1\n")
    with pytest.warns(RuntimeWarning, match="names no environment, so a new run trains CartPole-v1"):
        assert resolved("a.toml")["env"] == "CartPole-v1"
    assert resolved()["env"] == "CartPole-v1"


def test_overwrite_is_for_one_start_only():
    assert read_request(None, {"overwrite": True}).overwrite
    Path("a.toml").write_text('env = "CartPole-v1"\noverwrite = true\n')
    with pytest.raises(es.UsageError, match="at every resume"):
        resolved("a.toml")


DEEP = {
    "key": "a." * 15_000 + "a = 1",
    "spaced key": "a\t. " * 15_000 + "a = 1",
    "quoted parts": "\"a\".'#'." * 7000 + "a = 1",
    "header": "[" + "a." * 15_000 + "a]",
    "array header": "[[" + "a." * 15_000 + "a]]",
    "after a string": 'x = """\n\\"""#""""\n' + "a." * 15_000 + "a = 1",
    "inline key": "x = {" + "a." * 15_000 + "a = 1}",
    "inline tables": "x = " + "{a = " * 5000 + "1" + "}" * 5000,
    "both": "x = " + ("{" + "a." * 40 + "a = ") * 40 + "1" + "}" * 40,
    "just too deep": "x." + "a." * 20 + "a = 1",
    "many keys": "".join(f"k{number}.{'a.' * 19}a = 1\n" for number in range(8000)),
}


@pytest.mark.parametrize("case", DEEP)
def test_a_deep_file_is_refused_in_little_memory(case):
    header = "" if "header" in case else "[env_args]\n"
    Path("a.toml").write_text(f'env = "CartPole-v1"\n{header}{DEEP[case]}')
    tracemalloc.start()
    try:
        with pytest.raises(es.UsageError, match="nested") as refusal:
            resolved("a.toml")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 20e6
    assert len(str(refusal.value)) < 300


def test_a_deep_flag_or_keyword_is_refused():
    for text in ("{" + "a." * 15_000 + "a = 1}", "[" * 5000 + "]" * 5000, "(" * 500 + "1," + ")" * 500):
        with pytest.raises(es.UsageError, match="nested more than 20 deep"):
            argument(text)
    endless = []
    endless.append(endless)
    for keywords in ({"set": {"env_args." + "a." * 15_000: 1}}, {"env_args": {"x": endless}}):
        with pytest.raises(es.UsageError, match="nested more than 20 deep"):
            read_request(None, keywords)


def test_dots_and_brackets_in_text_and_numbers_are_not_nesting():
    text = "a." * 500 + "[" * 500
    numbers = [0.5] * 20_000
    Path("a.toml").write_text(f'env = "CartPole-v1"  # {text}\n[env_args]\nx = "{text}"\ny = {numbers}\n')
    found = resolved("a.toml")
    assert (found["env_args.x"], found["env_args.y"]) == (text, numbers)
