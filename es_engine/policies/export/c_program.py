"""Compiling an exported C file and acting with it, so that it can be compared with the policy."""

import os
import shlex
import shutil
import subprocess
import tempfile
import warnings
import weakref
from pathlib import Path
from typing import Any

import numpy as np

from es_engine.errors import EngineError
from es_engine.policies.export.c_file import with_prefix
from es_engine.policies.export.parts import PolicyParts
from es_engine.policies.policy import Policy
from es_engine.policies.spaces import value_at

_PROBE_SECONDS = 60
_PROBE = "#include <stdio.h>\nint main(void) { return getchar() != EOF; }\n"
# It reads a byte that says whether to reset, and an observation. It answers with the action.
_MAIN = """\
#include <stdio.h>
#include "export.c"
int main(void)
{
    static policy_state state;
    static policy_real observation[POLICY_OBSERVATION_SIZE], action[POLICY_ACTION_SIZE];
    for (;;) {
        const int resets = getchar();
        if (fread(observation, sizeof observation, 1, stdin) != 1) return 0;
        if (resets) policy_reset(&state);
        if (policy_act(&state, observation, action) != POLICY_OK) return 1;
        if (fwrite(action, sizeof action, 1, stdout) != 1 || fflush(stdout) != 0) return 1;
    }
}
"""


class CompiledPolicy:
    """Gives the program of `_MAIN` the `reset` and `act` of a policy. The program ends with this object."""

    def __init__(self, policy: Policy, parts: PolicyParts, program: Path) -> None:
        self._parts = parts
        self._numbers = np.zeros(len(policy.architecture.actions.components))
        self._build_action = policy.architecture.actions.reader(self._numbers)
        self._resets = True
        self._process: Any = subprocess.Popen([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        weakref.finalize(self, self._process.communicate)

    def reset(self) -> None:
        self._resets = True

    def act(self, observation: Any) -> Any:
        real = np.dtype(self._parts.precision)
        arrays = [np.ravel(value_at(observation, part.tensor.path)) for part in self._parts.observations]
        self._process.stdin.write(bytes([self._resets]) + np.concatenate(arrays, dtype=real).tobytes())
        self._process.stdin.flush()
        self._resets = False

        size = self._numbers.size * real.itemsize
        answer = self._process.stdout.read(size)
        if len(answer) != size:
            raise EngineError("the compiled export gave no action for an observation, so nothing was written")
        self._numbers[:] = np.frombuffer(answer, real)
        return self._build_action()


def load(policy: Policy, parts: PolicyParts, path: Path) -> CompiledPolicy | None:
    """None if no compiler builds programs for this machine."""
    with tempfile.TemporaryDirectory(prefix="es-export-", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        compiler = _working_compiler(folder)
        if compiler is None:
            return None
        shutil.copyfile(path, folder / "export.c")
        try:
            program = _compile(compiler, with_prefix(_MAIN, path), folder)
        except subprocess.CalledProcessError as error:
            raise EngineError(
                f"{compiler} cannot compile the export, so nothing was written: {_cause(error)}"
            ) from None
        return CompiledPolicy(policy, parts, program)


def _working_compiler(folder: Path) -> str | None:
    """The command in CC, or else cc, if its programs run here. Those of a cross-compiler do not."""
    for compiler in dict.fromkeys([os.environ.get("CC", "").strip() or "cc", "cc"]):
        try:
            _run([_compile(compiler, _PROBE, folder, _PROBE_SECONDS)], _PROBE_SECONDS)
        except (OSError, ValueError, subprocess.SubprocessError) as error:
            message = f"cannot check with {compiler}, which builds no program that runs here: {_cause(error)}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        else:
            return compiler
    return None


def _compile(compiler: str, code: str, folder: Path, seconds: float | None = None) -> Path:
    source = folder / "main.c"
    source.write_text(code, encoding="ascii")
    program = folder / "main"
    _run([*shlex.split(compiler), "-std=c99", "-O1", "-o", program, source], seconds)
    return program


def _run(command: list[str | Path], seconds: float | None) -> None:
    subprocess.run(command, input="", capture_output=True, errors="replace", timeout=seconds, check=True)


def _cause(error: Exception) -> str:
    """One line of a compiler's messages, or else the error itself."""
    lines = error.stderr.splitlines() if isinstance(error, subprocess.CalledProcessError) else []
    errors = [line for line in lines if "error" in line]
    return str([*errors, *lines, error][0])
