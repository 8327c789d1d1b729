"""Text with placeholders such as `{rate}` or `{rate:12.5E}`: a word of the command, or an input file."""

import re
import warnings
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from es_engine.errors import UsageError
from es_engine.spelling import nearest
from es_engine.storage.csv_text import value_text

# Python's format specification, with short widths. `${name}` is left to the shell.
_FORMAT = r"(?:.?[<>^])?[-+ ]?#?\d{0,3}(?:\.\d{1,2})?[dEeFfGgs]?"
_MOST_CHECKED_NAMES = 100
_ANY_NAME = re.compile(r"(?<!\$)\{(\w+)(?::[^{}\s]*)?\}")


class Placeholder(NamedTuple):
    """Where a value goes."""

    name: str
    format: str  # empty for the value's plain text


class Template:
    """Only the given names are placeholders, so other braces need no escape. A value is never searched for more."""

    def __init__(self, text: str, names: Collection[str], place: str) -> None:
        """`place` says where the text is from, for messages."""
        self._place = place
        self._parts: list[str | Placeholder] = []
        self.other_names = set(_ANY_NAME.findall(text)) - set(names)  # in braces, and perhaps misspelt
        pattern = rf"(?<!\$)\{{({'|'.join(map(re.escape, names))})(?::({_FORMAT}))?\}}"
        end = 0
        for match in re.finditer(pattern, text):
            if text[match.start() - 1 : match.start()] == "{" and text[match.end() : match.end() + 1] == "}":
                raise UsageError(
                    f"{place} has {{{match[0]}}}; write {match[0]} for the value, or {{ {match[0]} }} for it in braces"
                )
            self._parts += [text[end : match.start()], Placeholder(match[1], match[2] or "")]
            end = match.end()
        self._parts.append(text[end:])
        for match in _ANY_NAME.finditer(text):
            if match[1] in names and not re.fullmatch(pattern, match[0]):
                raise UsageError(
                    f"{place} has {match[0]}; a format must be one of Python's, as in {{{match[1]}:12.5E}}"
                )

    @property
    def names(self) -> set[str]:
        return {part.name for part in self._parts if isinstance(part, Placeholder)}

    def anchor(self, position: int, folder: Path) -> None:
        """Make the relative path that begins at this position start from the folder, whose name stays plain text."""
        first = str(self._parts[0])
        self._parts[0] = f"{first[:position]}{folder}/{first[position:].removeprefix('./')}"

    def filled(self, values: Mapping[str, Any]) -> str:
        return "".join(part if isinstance(part, str) else self._text(part, values[part.name]) for part in self._parts)

    def check_format(self, name: str, values: Sequence[Any]) -> None:
        for placeholder in {part for part in self._parts if isinstance(part, Placeholder) and part.name == name}:
            for value in values:
                self._text(placeholder, value)

    def misspelling_of(self, name: str) -> str | None:
        """A name in braces that may have been meant for this one."""
        return nearest(name, self.other_names)

    def warn_of_other_names(self, names: Collection[str]) -> None:
        """Braces may be the program's own syntax, so this is no error."""
        for other in sorted(self.other_names)[:_MOST_CHECKED_NAMES]:
            if meant := nearest(other, names):
                message = (
                    f"{self._place} has {{{other}}}, which is no parameter and stays as it is; did you mean {meant}?"
                )
                warnings.warn(message, RuntimeWarning, stacklevel=2)

    def _text(self, placeholder: Placeholder, value: Any) -> str:
        if not placeholder.format:
            return value_text(value)
        try:
            return format(value_text(value) if isinstance(value, bool) else value, placeholder.format)
        except (ValueError, TypeError):
            written = f"{{{placeholder.name}:{placeholder.format}}}"
            raise UsageError(f"{self._place} has {written}, and that format does not suit {value!r}") from None
