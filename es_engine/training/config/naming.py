"""The default name of a run's folder: runs/ENV-ALGORITHM-sSEED-HASH.

The same command must find the same folder in every release, so nothing here may change its result.
"""

import hashlib
import json
import re
from pathlib import Path

from es_engine.quantities import count
from es_engine.storage.tags import as_lists
from es_engine.training.config.merge import overlay
from es_engine.training.config.parse import Request
from es_engine.training.config.schema import MUTABLE_ON_RESUME, Settings

_HASH_LENGTH = 6
_LONGEST_WORD = 60


def default_folder(request: Request, settings: Settings) -> Path:
    """The folder for a request without `out`. `settings` are the request's resolved settings."""
    words = [_word(settings.env), _word(settings.algorithm), f"s{settings.seed}", _hash(request, settings)]
    return Path("runs", "-".join(words))


def _hash(request: Request, settings: Settings) -> str:
    """It covers only the settings that the user wrote and that can change the weights."""
    flat = settings.flat()
    keys = {*overlay(request.file, request.flags), "env", "algorithm", "seed"} - MUTABLE_ON_RESUME
    hashed = {}
    for key in keys:
        value = as_lists(flat.get(key))
        hashed[key] = count(value) if key.startswith("optimizer.") else value  # An option of 1.0 is the same as 1.
    text = json.dumps(hashed, sort_keys=True) + request.fingerprint()
    return hashlib.sha256(text.encode()).hexdigest()[:_HASH_LENGTH]


def _word(name: str) -> str:
    """A name as a part of a file name, such as `envs-make` for `src/envs.py:make`."""
    last_part = Path(name).name.replace(".py:", ":")
    return re.sub(r"[^\w-]+", "-", last_part).strip("-_")[:_LONGEST_WORD]
