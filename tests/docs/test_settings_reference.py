"""The tables of settings, options and metrics: nothing is missing, nothing is invented, and the defaults are equal."""

import ast
import dataclasses
import inspect
import re
import tomllib
from pathlib import Path

import numpy as np
import pytest

import es_engine as es
from es_engine.optimizers import ALGORITHMS, optimizer_class, option_names
from es_engine.training.algorithms import LEARNERS, find_algorithm
from es_engine.training.config.keys import INVOCATION_KEYS
from es_engine.training.config.schema import MUTABLE_ON_RESUME, OPEN_TABLES, TYPES, Settings
from es_engine.training.presets import list_presets


def code_spans(text):
    return re.findall(r"`([^`]+)`", text)


def test_the_settings_are_those_of_the_schema(manual):
    expected = [*TYPES, *(f"{table}.*" for table in OPEN_TABLES)]
    documented = manual["configuration.md"].names("Setting")
    assert set(documented) == set(expected)
    assert len(documented) == len(expected)


def test_the_example_of_origins_is_real(manual):
    (example,) = manual["configuration.md"].blocks("text")
    run = es.train("CartPole-v1", generations=2, population=64, quiet=True)
    assert set(example.splitlines()) <= set((run.folder / "config.toml").read_text().splitlines())


def test_the_keywords_of_one_start_are_listed(manual):
    assert set(manual["configuration.md"].names("Keyword")) == {*INVOCATION_KEYS, "log_level"}


def test_each_setting_has_its_real_default(manual):
    """A cell says "not set", or begins with the default as TOML."""
    defaults = Settings().flat()
    for row in manual["configuration.md"].rows("Setting"):
        key = row["Setting"].strip("`")
        default = defaults.get(key)
        if row["Default"] == "not set":
            assert default in (None, ""), key
            continue
        documented = tomllib.loads(f"value = {code_spans(row['Default'])[0]}")["value"]
        if isinstance(documented, list):
            documented = tuple(documented)
        assert documented == default, key


def test_the_settings_that_a_resume_may_change_are_listed(manual):
    section = manual["training.md"].section("Resume or extend a run")
    items = [line for line in section.prose.splitlines() if line.startswith("- ")]
    assert set(code_spans(" ".join(items))) == MUTABLE_ON_RESUME


def test_the_presets_are_listed(manual):
    presets = {name for name, _, _ in list_presets()}
    assert set(manual["training.md"].names("`--preset`")) == presets | {"none"}


def test_the_algorithms_are_listed(manual):
    optimizers = [row["`algorithm`"].strip("`") for row in manual["optimizers.md"].rows("Your problem")]
    assert sorted(optimizers) == sorted(ALGORITHMS)
    assert sorted(manual["learners.md"].names("`--algorithm`")) == sorted(LEARNERS)


def default_cell(row, algorithm):
    """The cell with an algorithm's default, or "" if the row is not about it.

    A table has either a column "Algorithms" and a column "Default", or one column for each group of algorithms.
    """
    if "Algorithms" not in row:
        return next((cell for head, cell in row.items() if algorithm in code_spans(head)), "")
    applies = algorithm in code_spans(row["Algorithms"])
    if row["Algorithms"].startswith("all"):  # "all", or "all but" the ones that it names
        applies = not applies
    return row["Default"] if applies else ""


def documented_options(page, algorithm):
    """Each option's default. A default that the page gives in words is None in the code."""
    defaults = {}
    for row in page.rows("Option"):
        cell = default_cell(row, algorithm)
        if cell:
            is_literal = re.fullmatch(r"`[^`]+`", cell)
            defaults[row["Option"].strip("`")] = ast.literal_eval(cell.strip("`")) if is_literal else None
    return defaults


def constructor_default(cls, option):
    for owner in cls.__mro__:
        parameters = inspect.signature(owner.__init__).parameters
        if option in parameters:
            return parameters[option].default
    raise LookupError(option)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_an_optimizers_options_and_defaults(manual, algorithm):
    cls = optimizer_class(algorithm)
    expected = {option: constructor_default(cls, option) for option in [*option_names(cls), "seed", "direction"]}
    assert documented_options(manual["optimizers.md"], algorithm) == expected


@pytest.mark.parametrize("algorithm", LEARNERS)
def test_a_learners_options_and_defaults(manual, algorithm):
    expected = dataclasses.asdict(find_algorithm(algorithm).cls.options_class())
    assert documented_options(manual["learners.md"], algorithm) == expected


def test_the_files_and_metrics_of_a_run_are_listed(manual):
    files = set()

    def note_files(run):
        files.update(path.name for path in Path("run").iterdir())

    Path("run").mkdir()
    Path("run/config.toml").write_text("seed = 0")
    settings = {"generations": 3, "eval_every": 1, "checkpoint_every": 0, "restart": {"patience": 10**9}}
    source = "from gymnasium.envs.classic_control import CartPoleEnv\n"
    Path("listed.py").write_text(source)
    es.train("listed.py:CartPoleEnv", out="run", quiet=True, callbacks=[note_files], **settings)
    Path("listed.py").write_text(source + "IS_EDITED = True\n")
    with pytest.warns(RuntimeWarning, match="changed"):
        run = es.train("run", quiet=True, callbacks=[note_files], generations=4)
    assert {name.rstrip("/") for name in manual["configuration.md"].names("File")} == files
    assert set(manual["configuration.md"].names("Metric")) == set(run.latest)


def test_the_metrics_of_minimize_are_listed(manual):
    es.minimize(np.linalg.norm, np.ones(3), constraints=np.min, max_generations=1, out="run")
    (line,) = es.load_metrics("run")
    section = manual["optimizers.md"].section("Slow or unreliable functions")
    assert set(section.names("Metric")) <= set(line) <= set(section.code_spans())
