"""The TOML file of `es-minimize`: the program, its parameters, and the keywords of `minimize`."""

import os
import re
import shlex
import shutil
import stat
from collections.abc import Collection
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from es_engine import validation
from es_engine.errors import UsageError, unknown
from es_engine.optimizers.parameters import Choice
from es_engine.optimizers.space import Space
from es_engine.quantities import count
from es_engine.search.function_constraints import MOST_CONSTRAINTS
from es_engine.search.programs.process import STDERR_FILE, STDOUT_FILE
from es_engine.search.programs.program import EVALUATION, InputFile, OutsideProgram
from es_engine.search.programs.template import Template
from es_engine.search.time_limit import checked_timeout
from es_engine.storage import Tree
from es_engine.storage.toml_files import read_toml

LARGEST_TEMPLATE = 16_000_000  # bytes
PROGRAM_KEYS = ("command", "templates", "result", "result_label", "constraints", "timeout")
COUNT_KEYS = ("max_evaluations", "max_generations", "population", "seed", "overlap", "restarts")
SEARCH_KEYS = (*COUNT_KEYS, "max_time", "target", "algorithm", "sigma", "inject", "checkpoint_every")
FLAG_KEYS = ("keep_calls", "repeat_slow_calls")
TABLE_KEYS = ("parameters", "optimizer")
_ALL_KEYS = (*PROGRAM_KEYS, *SEARCH_KEYS, *FLAG_KEYS, *TABLE_KEYS)
_OWN_PATH = re.compile(r"(-[\w-]+=|\w+=|)(\.\.?/.*)", re.DOTALL)  # ./data, --data=./data or data=./data
_SHELL_WORDS = ("<", ">", ">>", "|", "&&", "2>&1")


class FitConfig(NamedTuple):
    """A checked file."""

    program: OutsideProgram
    space: Space
    keywords: dict[str, Any]  # for `minimize`
    options: dict[str, Any]  # of the optimizer
    keep_calls: bool
    repeat_slow_calls: bool


def read_config(path: Path) -> FitConfig:
    tree = read_toml(path)
    try:
        return _checked(tree, path.absolute().parent)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None


def _checked(tree: Tree, folder: Path) -> FitConfig:
    if tree.get("kind") == "minimize":
        raise UsageError("this is only the record of a search; to resume that, give its own TOML file and --out")
    for key in tree:
        if key not in _ALL_KEYS:
            raise unknown("setting", key, _ALL_KEYS)
    tables = _table(tree, "parameters")
    if not tables:
        raise UsageError("it needs a table [parameters], with lines such as rate = {low = 0.01, high = 1.0}")
    _refuse_misplaced_settings(tables)
    space = Space.from_tables(tables)
    program = _program(tree, space, folder)
    _check_use(program, space)
    keywords = {key: count(tree[key]) if key in COUNT_KEYS else tree[key] for key in SEARCH_KEYS if key in tree}
    keep_calls, repeat_slow_calls = (validation.flag(key, tree.get(key, False)) for key in FLAG_KEYS)
    return FitConfig(program, space, keywords, _table(tree, "optimizer"), keep_calls, repeat_slow_calls)


def _table(tree: Tree, key: str) -> Tree:
    table = tree.get(key, {})
    if not isinstance(table, dict):
        raise UsageError(f"{key} must be a table, got {validation.shown(table)}")
    return table


def _refuse_misplaced_settings(parameters: Tree) -> None:
    """In TOML, a line at the end of the file belongs to the last table."""
    for name, written in parameters.items():
        if name == "command" or (name in _ALL_KEYS and not isinstance(written, dict | list)):
            raise UsageError(
                f"{name} stands below [parameters], which makes it a parameter; move it above that line. "
                f"For a fixed parameter of that name, write {name} = [{written!r}]"
            )
        is_pair = isinstance(written, list) and len(written) == 2 and all(type(end) in (int, float) for end in written)
        if is_pair:
            low, high = written
            raise UsageError(
                f"parameter {name} may be a range or two choices; write {{low = {low}, high = {high}}} "
                f"or {{choices = [{low}, {high}]}}"
            )


def _program(tree: Tree, space: Space, folder: Path) -> OutsideProgram:
    names = [*space.parameters, EVALUATION]
    words = _words(tree.get("command"))
    files: dict[str, Path] = {}
    command = [_word_template(word, names, folder, files) for word in words]
    inputs = {}
    for target, source in _table(tree, "templates").items():
        if isinstance(source, dict):
            raise UsageError('a file name with a dot needs quotes, as in templates = {"input.txt" = "input.template"}')
        source = validation.text(f"the template of {target}", source)
        files[source] = folder / os.path.expanduser(source)
        inputs[_call_path("a key of templates", target)] = _input_file(files[source], source, names)
    _check_executable(words[0], command[0], inputs, folder)
    label = tree.get("result_label")
    return OutsideProgram(
        words=words,
        command=command,
        inputs=inputs,
        files=files,
        result=_call_path("result", tree["result"]) if "result" in tree else None,
        result_label=None if label is None else validation.text("result_label", label),
        constraints=validation.whole("constraints", tree.get("constraints", 0), 0, MOST_CONSTRAINTS),
        timeout=checked_timeout(tree.get("timeout")),
    )


def _words(command: Any) -> list[str]:
    if isinstance(command, str):
        example = ", ".join(f'"{word}"' for word in command.split())
        raise UsageError(f"command must be a list of words, as no shell runs it: command = [{example}]")
    if not isinstance(command, list) or not command:
        raise UsageError('it needs a command above the first table, as in command = ["./simulate", "--rate={rate}"]')
    for word in command:
        if type(word) not in (str, int, float) or "\0" in str(word):
            raise UsageError(f"each word of command must be text, got {validation.shown(word)}")
        if word in _SHELL_WORDS:
            raise UsageError(f'no shell runs the command, so {word} has no effect; write ["sh", "-c", "..."] for one')
    return [str(word) for word in command]


def _word_template(word: str, names: Collection[str], folder: Path, files: dict[str, Path]) -> Template:
    """A path that begins with ./ or ../ is from the TOML file's folder. One that names a file is added to `files`."""
    template = Template(word, names, "command")
    if match := _OWN_PATH.fullmatch(word):
        template.insert(f"{folder}/", match.start(2), replacing="./")
        if os.path.isfile(folder / match[2]):
            files[match[2]] = folder / match[2]
    return template


def _check_executable(word: str, template: Template, inputs: Collection[str], folder: Path) -> None:
    if template.names or word in inputs:
        return
    path = template.filled({})
    if shutil.which(path) and (os.path.isabs(path) or "/" not in path):
        return
    if os.path.isabs(path) and os.path.isfile(path):
        raise UsageError(f"{word} is not executable; run chmod +x {shlex.quote(word)}, or name its interpreter first")
    if os.path.isfile(folder / word):
        raise UsageError(f"each call has a folder of its own, so write ./{word} for the program beside this file")
    hint = "; each word of the command is a string of its own" if " " in word else ""
    raise UsageError(f"the program {word} was not found{hint}")


def _call_path(name: str, written: Any) -> str:
    path = PurePath(validation.text(name, written))
    if path.is_absolute() or ".." in path.parts or not path.name or "\0" in written:
        raise UsageError(f"{name} must be the name of a file within the call's own folder, got {written!r}")
    if str(path) in (STDOUT_FILE, STDERR_FILE) and name != "result":
        raise UsageError(f"{name} cannot be {path}, where the program's output goes")
    return str(path)


def _input_file(path: Path, source: str, names: Collection[str]) -> InputFile:
    """All bytes but the placeholders reach the program unchanged, whatever their encoding and line ends."""
    try:
        with open(path, "rb") as file:
            content = file.read(LARGEST_TEMPLATE + 1)
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot read the template {source}: {getattr(error, 'strerror', error)}") from None
    if len(content) > LARGEST_TEMPLATE:
        raise UsageError(f"the template {source} is larger than one may be, {LARGEST_TEMPLATE:,} bytes")
    template = Template(content.decode(errors="surrogateescape"), names, source)
    return InputFile(template, stat.S_IMODE(path.stat().st_mode) | stat.S_IWUSR)


def _check_use(program: OutsideProgram, space: Space) -> None:
    """A parameter that never reaches the program would use up the budget in silence."""
    templates = [*program.command, *(each.template for each in program.inputs.values())]
    used = {name for template in templates for name in template.names}
    for name, parameter in space.parameters.items():
        if name not in used:
            slips = [slip for template in templates if (slip := template.misspelling_of(name))]
            hint = f"; is {{{slips[0]}}} meant for it?" if slips else f"; write {{{name}}} where its value belongs"
            raise UsageError(f"parameter {name} is in neither the command nor a template{hint}")
        if isinstance(parameter, Choice):
            for value in parameter.values:
                if type(value) not in (str, int, float, bool) or "\0" in str(value):
                    raise UsageError(f"each choice of {name} must be text, a number, true or false, got {value!r:.80}")
    for template in templates:
        template.warn_of_other_names(space.parameters)
    start = space.point(space.start_row())
    for template in templates:
        template.filled({EVALUATION: 1, **start})  # This checks the formats.
