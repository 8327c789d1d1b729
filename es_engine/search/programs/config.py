"""The TOML file of `es-minimize`: the program, its parameters, and the keywords of `minimize`."""

import codecs
import os
import re
import shlex
import shutil
import stat
import warnings
from collections.abc import Collection
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from es_engine import validation
from es_engine.errors import UsageError, unknown
from es_engine.optimizers.parameters import Choice
from es_engine.optimizers.space import Space
from es_engine.quantities import count
from es_engine.search.folder import STDERR_FILE, STDOUT_FILE
from es_engine.search.function_constraints import MOST_CONSTRAINTS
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
_STRUCTURED_KEYS = ("command", "templates", "inject")
_HINTS = {"workers": "give --workers", "out": "give --out", "maximize": "let the program print minus its value"}
_OWN_PATH = re.compile(r"(-[\w-]+=|\w+=|)(\.\.?/.*)", re.DOTALL)  # ./data, --data=./data or data=./data
_SCRIPT_SUFFIXES = (".py", ".sh", ".R", ".jl", ".m", ".pl", ".jar")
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
        if key in _HINTS:
            raise UsageError(f"there is no setting {key}; {_HINTS[key]}")
        if key not in _ALL_KEYS:
            raise unknown("setting", key, _ALL_KEYS)
    tables = _table(tree, "parameters")
    if not tables:
        raise UsageError("it needs a table [parameters], with lines such as rate = {low = 0.01, high = 1.0}")
    _refuse_misplaced_settings(tables)
    _refuse_pairs(tables)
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
        if name in _STRUCTURED_KEYS or (name in _ALL_KEYS and not isinstance(written, dict | list)):
            raise UsageError(
                f"{name} stands below [parameters], which makes it a parameter; move it above that line. "
                "If it is meant as a parameter, give it another name"
            )


def _refuse_pairs(parameters: Tree) -> None:
    for name, written in parameters.items():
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
    inputs = {}
    for target, source in _table(tree, "templates").items():
        if isinstance(source, dict):
            raise UsageError('a file name with a dot needs quotes, as in templates = {"input.txt" = "input.template"}')
        source = validation.text(f"the template of {target}", source)
        files[source] = folder / os.path.expanduser(source)
        inputs[_call_path("a key of templates", target)] = _input_file(files[source], source, names)
    result = _call_path("result", tree["result"]) if "result" in tree else None
    if result in inputs:
        raise UsageError(f"{result} is both a template and the result, so a call that fails would seem to give a value")
    command = _command(words, names, folder, own_files=[*inputs, result])
    files |= {match[2]: folder / match[2] for match in map(_OWN_PATH.fullmatch, words) if match}
    label = tree.get("result_label")
    if label is not None and not validation.text("result_label", label).strip():
        raise UsageError("result_label must not be blank")
    return OutsideProgram(
        words=words,
        command=command,
        inputs=inputs,
        files={name: path for name, path in files.items() if os.path.isfile(path)},
        result=result,
        result_label=label,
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
            raise UsageError(f"no shell runs the command, so {word} has no effect; put the line into a script")
    return [str(word) for word in command]


def _command(words: list[str], names: Collection[str], folder: Path, own_files: list[str | None]) -> list[Template]:
    """A path with ./ or ../ starts from the TOML file's folder, unless it is one of the call's `own_files`."""
    command = []
    program = f"./{words[0]}" if words[0] in own_files else os.path.expanduser(words[0])
    for index, word in enumerate([program, *words[1:]]):
        template = Template(word, names, "command")
        match = _OWN_PATH.fullmatch(word)
        is_own_file = os.path.normpath(match[2] if match else word) in own_files
        is_shell_code = index > 0 and words[index - 1] == "-c" and " " in word
        if match and not is_own_file and not is_shell_code:
            template.anchor(match.start(2), folder)
        if not (is_own_file or is_shell_code or template.names):
            if index == 0:
                _check_executable(word, template.filled({}), folder)
            else:
                _warn_of_wrong_folder(word, match and match[2], folder)
        command.append(template)
    return command


def _warn_of_wrong_folder(word: str, path: str | None, folder: Path) -> None:
    """`path` is the part of the word that begins with ./ or ../, if it has one."""
    if path is not None and not os.path.exists(folder / path):
        message = f"{path} does not exist. All calls would share it; for a file of each call, leave out the ./"
    elif path is None and word.endswith(_SCRIPT_SUFFIXES) and not os.path.isabs(word) and os.path.isfile(folder / word):
        message = f"each call has a folder of its own; write ./{word} for the file beside the TOML file"
    else:
        return
    warnings.warn(message, RuntimeWarning, stacklevel=2)


def _check_executable(word: str, path: str, folder: Path) -> None:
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
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise UsageError(f"the template {source} is in UTF-16; save it as UTF-8")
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
    _check_formats(templates, space)


def _check_formats(templates: list[Template], space: Space) -> None:
    """A format must suit each of a parameter's choices."""
    start = space.point(space.start_row())
    for template in templates:
        for name in template.names & start.keys():
            parameter = space.parameters[name]
            template.check_format(name, parameter.values if isinstance(parameter, Choice) else [start[name]])
