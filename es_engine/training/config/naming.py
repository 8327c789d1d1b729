"""The default name of a run's folder: runs/ENV-ALGORITHM-sSEED-HASH.

The same command must find the same folder in every release, so nothing here may change its result.
"""

import dataclasses
import hashlib
import json
import re
from pathlib import Path

from es_engine.errors import UsageError
from es_engine.quantities import count
from es_engine.storage.tags import as_lists
from es_engine.training.config.merge import merge, overlay
from es_engine.training.config.parse import Request
from es_engine.training.config.resolve import resolve_new
from es_engine.training.config.schema import MUTABLE_ON_RESUME, OPTION, Settings
from es_engine.training.config.validate import validate

_HASH_LENGTH = 6
_LONGEST_WORD = 60
_CHOSEN_BY_TASK = "auto"


def default_folders(request: Request) -> tuple[Path, Path]:
    """The folder for a request without `out`, and the one that release 0.1.0 gave to the same request.

    They differ if the request leaves the algorithm open, and the default has changed since.
    """
    current = _folder(request)
    try:
        return current, _folder(dataclasses.replace(request, first_release=True))
    except UsageError:  # That release refused the request.
        return current, current


def _folder(request: Request) -> Path:
    resolved = resolve_new(request)
    settings = resolved.settings
    if resolved.preset.needs_task:  # The algorithm is chosen later, when the environment has been made.
        settings = dataclasses.replace(settings, algorithm=_CHOSEN_BY_TASK)
    words = [file_word(settings.env), file_word(settings.algorithm), f"s{settings.seed}", _hash(request, settings)]
    return Path("runs", "-".join(words))


def request_hash(request: Request) -> str:
    """It does not depend on the defaults, which another release may change."""
    given = merge(request)
    return _hash(request, validate(given))


def _hash(request: Request, settings: Settings) -> str:
    """It covers only the settings that the user wrote and that can change the weights."""
    flat = settings.flat()
    keys = {*overlay(request.file, request.flags), "env", "algorithm", "seed"} - MUTABLE_ON_RESUME
    hashed = {}
    for key in keys:
        value = as_lists(flat.get(key))
        hashed[key] = count(value) if key.startswith(OPTION) else value  # An option of 1.0 is the same as 1.
    return short_hash(json.dumps(hashed, sort_keys=True) + request.fingerprint())


def short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:_HASH_LENGTH]


def file_word(name: str) -> str:
    """A name as a part of a file name, such as `envs-make` for `src/envs.py:make`."""
    last_part = Path(name).name.replace(".py:", ":")
    return re.sub(r"[^\w-]+", "-", last_part).strip("-_")[:_LONGEST_WORD]
