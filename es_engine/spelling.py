"""Guessing which name was meant. A guess must be close, because a wrong one sends the user the wrong way."""

import difflib
import re
from collections.abc import Iterable

_LEAST_SIMILARITY = 0.8
_SHORTEST_START = 3  # letters, of a word that is cut short, such as `eval` for `evaluation`
_SHORTEST_PART = 5  # letters, of any other part of a word, such as `cheetah` for `halfcheetah`


def nearest(name: str, choices: Iterable[str]) -> str | None:
    """The choice that `name` is a misspelling or a short form of, in any letter case. None if no choice is close."""
    name = name.lower()
    by_lower = {choice.lower(): choice for choice in choices}
    close = [choice for choice in by_lower if _is_close(name, choice)]
    best = difflib.get_close_matches(name, close, n=1, cutoff=0.0)
    return by_lower[best[0]] if best else None


def _is_close(name: str, choice: str) -> bool:
    """Names are compared word by word. As a whole, `Pong-v4` would be like `Ant-v4`, and `a.toml` like any file."""
    typed = _words(name)
    known = _words(choice)
    if not (typed and known):
        return False
    if _is_one_slip("".join(typed), "".join(known)) or set(known) <= set(typed):
        return True
    return all(_is_meant_for_any(word, known) for word in typed)


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", name)


def _is_meant_for_any(typed: str, words: list[str]) -> bool:
    return any(_is_one_slip(typed, word) or _is_part(typed, word) or _is_similar(typed, word) for word in words)


def _is_one_slip(typed: str, word: str) -> bool:
    """Whether the two are the same but for one letter, or for two neighbours that have changed places."""
    if len(typed) < len(word):
        typed, word = word, typed
    for place in range(len(typed)):
        before = typed[:place]
        after = typed[place + 1 :]
        is_added = before + after == word
        is_replaced = len(word) > 1 and before + word[place : place + 1] + after == word
        is_swapped = before + after[:1] + typed[place] + after[1:] == word
        if is_added or is_replaced or is_swapped:
            return True
    return False


def _is_part(typed: str, word: str) -> bool:
    if word == typed[:-2]:  # such as `cmaes` for `cma`
        return len(word) >= _SHORTEST_START
    singular = typed.removesuffix("s")
    if word.startswith(singular):
        return len(singular) >= _SHORTEST_START
    return typed in word and len(typed) >= _SHORTEST_PART


def _is_similar(typed: str, word: str) -> bool:
    return difflib.SequenceMatcher(None, typed, word).ratio() >= _LEAST_SIMILARITY
