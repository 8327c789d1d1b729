"""The user's code as a search finds it at its start: taking that snapshot, comparing it, and storing it."""

import dataclasses
import hashlib
import os
import re
import sys
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from es_engine.digests import digests_of
from es_engine.errors import EngineError
from es_engine.search.code_record import VERSION_DIGITS, CodeRecord, file_digest
from es_engine.search.data_files import LARGEST_FILE, find_file, named_in_code, texts_in, with_assets
from es_engine.storage import Tree, atomic_write
from es_engine.user_modules import (
    MOST_FILES,
    constants_of,
    import_folder,
    is_edited,
    module_files,
    strings_in,
    users_modules,
    with_imports,
)

LARGEST_COPY = 64 * 2**20  # bytes in all
_MOST_NAMES_SHOWN = 5
_MOST_TEXTS = 2000  # that are tried as the names of files
# An entry of a config that the script passes on whole, and which a resume may change.
_RESUME_SETTING = re.compile(r"[.']((max_)?generations|timesteps|max_time|workers|quiet)('\])?$")
_PYTHON = sys.implementation.cache_tag


@dataclass(frozen=True)
class CodeSnapshot:
    """The files and objects on which a search depends, at one moment."""

    folders: list[str]  # in which relative names were looked for
    digests: dict[Path, str | None]  # None for a module that this process imported before its file was edited
    modified: dict[Path, int | None]  # the time of each file that is no module
    contents: dict[Path, bytes]  # for the copy, which also has the script
    objects: Mapping[str, Any]
    values: dict[str, str]  # the hashes of the objects and of what they use, by name
    exact: bool


def take_snapshot(
    folders: Sequence[str],
    *,
    references: Iterable[str] = (),
    objects: Mapping[str, Any],
    arguments: object = None,
    exact: bool = False,
) -> CodeSnapshot:
    """Call before the user's code first runs, so that what it changes can be told apart. This imports nothing.

    `references` are texts such as `module:name`. `objects` are functions, classes and values, each under a name for
    messages. Strings in `arguments`, however nested, may be references or name files.

    With `exact`, as for `digests_of`, any file or environment variable that the objects name counts too. That suits a
    caller who can check whether a change matters.
    """
    walked = digests_of(objects, exact=exact)
    texts = [*references, *texts_in(arguments)]
    sources = with_imports([*(file for text in texts for file in _sources_of(text, folders)), *walked.modules])
    named = [file for text in texts if (file := find_file(text, folders))]
    named += named_in_code(walked.texts, folders)
    mentioned = list(dict.fromkeys(walked.texts))[:_MOST_TEXTS] if exact else []
    others = [file for text in mentioned if (file := find_file(text, folders))]  # not copied, as one may hold a secret
    objects = {**objects, **{f"${text}": value for text, value in os.environ.items() if text in mentioned}}
    for source in sources:
        named += named_in_code(strings_in(source), [str(source.parent), *folders])
    files = list(dict.fromkeys([*sources, *(asset for file in named for asset in with_assets(file))]))[:MOST_FILES]

    modules = {name: file for name, file in users_modules().items() if file in sources}
    outdated = _outdated(modules)
    objects = {**objects, **{name: value for module in modules for name, value in constants_of(module).items()}}
    script = [] if walked.script is None else [walked.script]  # not hashed, as it also holds the call of the search
    return CodeSnapshot(
        folders=list(folders),
        digests={file: None if file in outdated else file_digest(file) for file in [*files, *others]},
        modified={file: _modified(file) for file in [*files, *others] if file not in sources},
        contents=_contents(file for file in [*script, *files] if file not in outdated),
        objects=objects,
        values=digests_of(objects, exact=exact).values,
        exact=exact,
    )


def changes_since(stored: CodeRecord | None, snapshot: CodeSnapshot) -> list[str]:
    """The names of the files, functions and variables that both have, and in which they differ."""
    if stored is None:
        return []
    files = []
    for name, digest in stored.files.items():  # the project may have moved, so only a path's end counts
        namesakes = [each for file, each in snapshot.digests.items() if str(file).endswith(f"/{name}")]
        namesakes = namesakes or [each for file, each in snapshot.digests.items() if file.name == Path(name).name]
        if namesakes and digest not in namesakes:
            files.append(name)
    if stored.python != _PYTHON:
        return files
    in_those_files = tuple(f"{Path(name).stem}." for name in files)
    values = [name for name, digest in stored.values.items() if snapshot.values.get(name, digest) != digest]
    return files + [name for name in values if not name.startswith(in_those_files) and not _RESUME_SETTING.search(name)]


def save_record(snapshot: CodeSnapshot, place: Path, *, copy: bool) -> Tree:
    """The record to store under `CODE_KEY` in the folder `place`. With `copy`, the files are written there.

    Call after the first generation. What has changed by then, such as a log or a counter, is an output and is left out.
    """
    outputs = [file for file, time in snapshot.modified.items() if _modified(file) != time]
    digests = {file: digest or "" for file, digest in snapshot.digests.items() if file not in outputs}
    contents = {file: content for file, content in snapshot.contents.items() if file not in outputs}
    present_values = digests_of(snapshot.objects, exact=snapshot.exact).values

    files = [*digests, *contents]
    folders = [folder for folder in map(Path, snapshot.folders) if any(file.is_relative_to(folder) for file in files)]
    folders = list(dict.fromkeys([*folders, *map(import_folder, files)]))
    root = Path(os.path.commonpath(folders or [place]))
    named_contents = {str(file.relative_to(root)): content for file, content in contents.items()}
    record = CodeRecord(
        searched=snapshot.folders,
        root=str(root),
        root_from_run=os.path.relpath(root, place.resolve()),
        folders=[str(folder.relative_to(root)) for folder in folders],
        files={str(file.relative_to(root)): digest for file, digest in digests.items()},
        values=dict(snapshot.values.items() & present_values.items()),
        python=_PYTHON,
        version=hashlib.sha256(repr(sorted(named_contents.items())).encode()).hexdigest()[:VERSION_DIGITS],
    )
    if copy:
        _write_copy(named_contents, record.copy_in(place))
    return dataclasses.asdict(record)


def changes_text(names: Sequence[str]) -> str:
    """Such as `reward.py and robot.xml have changed`."""
    return f"{listed(names)} {'has' if len(names) == 1 else 'have'} changed"


def listed(names: Sequence[str]) -> str:
    """Such as `a, b and c`, or `a, b, c, d, e and 7 more`."""
    shown = list(names[:_MOST_NAMES_SHOWN])
    if len(names) > len(shown):
        shown.append(f"{len(names) - len(shown)} more")
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def _sources_of(reference: str, folders: Sequence[str]) -> list[Path]:
    location = reference.rpartition(":")[0] or reference
    if location.endswith(".py"):
        file = find_file(location, folders)
        return [] if file is None else [file]
    return module_files(location, folders) if ":" in reference else []


def _outdated(modules: Mapping[str, Path]) -> list[Path]:
    edited = {name: file for name, file in modules.items() if is_edited(name)}
    for name, file in edited.items():
        message = (
            f"{file} has changed since this process imported it, so the old code still runs here. "
            f"Start Python again, or call importlib.reload({name})"
        )
        warnings.warn(message, RuntimeWarning, stacklevel=3)
    return list(edited.values())


def _modified(file: Path) -> int | None:
    return file.stat().st_mtime_ns if os.path.isfile(file) else None


def _contents(files: Iterable[Path]) -> dict[Path, bytes]:
    contents = {}
    room = LARGEST_COPY
    for file in files:
        if os.access(file, os.R_OK) and file.stat().st_size <= min(room, LARGEST_FILE):
            contents[file] = file.read_bytes()
            room -= len(contents[file])
    return contents


def _write_copy(contents: Mapping[str, bytes], copy: Path) -> None:
    try:
        for name, content in contents.items():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            atomic_write(copy / name, content)
    except (OSError, EngineError) as error:  # the checkpoint matters more
        warnings.warn(f"the run keeps no complete copy of your files: {error}", RuntimeWarning, stacklevel=3)
