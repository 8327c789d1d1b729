"""What the search loop drives."""

from typing import Any

Metrics = dict[str, Any]
