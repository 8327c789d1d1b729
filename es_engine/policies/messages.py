"""The errors of Keras and PyTorch, made short enough to quote in a message."""

import re

_COLOUR_CODE = r"\x1b\[\d+m"
_LONGEST_QUOTE = 400  # characters


def one_line(error: Exception) -> str:
    """The start of the error's text, without colours, line breaks or a final full stop."""
    plain = re.sub(_COLOUR_CODE, "", str(error))
    joined = " ".join(plain.split())
    return joined[:_LONGEST_QUOTE].rstrip(".") or type(error).__name__
