"""docs/commands.md, and the flags in the manual's examples, against each command's --help."""

import ast
import configparser
import functools
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import es_engine as es

COMMANDS = ["es-train", "es-check", "es-eval", "es-export", "es-plot", "es-compare", "es-tune", "es-minimize"]
TAKE_THE_FLAGS_OF_ES_TRAIN = ["es-check", "es-compare", "es-tune"]


@functools.cache
def real_flags(command):
    """The help of each flag, by the flag and its placeholder, such as `--seed N`."""
    text = subprocess.check_output([Path(sys.executable).with_name(command), "--help"], text=True)
    entries = re.findall(r"^  (--[\w-]+(?: [A-Z=]+(?!\S))?)(.*(?:\n {3,}.*)*)", text, re.MULTILINE)
    return {flag: " ".join(help_text.split()) for flag, help_text in entries if flag != "--version"}


def test_the_commands_are_those_that_are_installed(manual, repository):
    setup = configparser.ConfigParser()
    setup.read(repository / "setup.cfg")
    installed = re.findall(r"([\w-]+) =", setup["options.entry_points"]["console_scripts"])
    assert sorted(manual["commands.md"].names("Command")) == sorted(installed) == sorted(COMMANDS)


@pytest.mark.parametrize("command", COMMANDS)
def test_the_flags_are_those_of_the_command(manual, command):
    documented = set(manual["commands.md"].section(command).names("Flag"))
    if command in TAKE_THE_FLAGS_OF_ES_TRAIN:
        documented |= set(manual["commands.md"].section("es-train").names("Flag")) - {"--list-presets"}
    assert documented == set(real_flags(command))


@pytest.mark.parametrize("command", ["es-eval", "es-plot", "es-compare", "es-tune"])
def test_the_defaults_are_those_of_the_command(manual, command):
    for row in manual["commands.md"].section(command).rows("Flag"):
        if re.fullmatch(r"`[^`]+`", row["Default"]):
            default = ast.literal_eval(row["Default"].strip("`"))
            help_text = real_flags(command)[row["Flag"].strip("`")]
            assert re.search(rf"default: {default}\b|\b{default} \(the default\)", help_text), row["Flag"]


def test_es_eval_has_the_defaults_of_es_evaluate(manual):
    rows = {row["Flag"]: row["Default"] for row in manual["commands.md"].section("es-eval").rows("Flag")}
    parameters = inspect.signature(es.evaluate).parameters
    for name in ("episodes", "seed"):
        assert rows[f"`--{name} N`"] == f"`{parameters[name].default}`"


def test_the_examples_use_only_real_flags(page):
    examples = "\n".join([*page.blocks("sh"), *page.code_spans()])
    for command, arguments in re.findall(rf"({'|'.join(COMMANDS)})( [^;#\n]*)", examples):
        known = {flag.split()[0] for flag in real_flags(command)} | {"--help"}
        assert set(re.findall(r" (--[\w-]+)", arguments)) <= known, command + arguments
