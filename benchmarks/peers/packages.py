"""Prints where this environment's packages are."""

import json
import sysconfig

print(json.dumps(sysconfig.get_path("platlib")))
