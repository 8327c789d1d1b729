"""Stored files name the module `released_user`, so this folder is on the import path."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent))
