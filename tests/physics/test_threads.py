"""The SIMD simulator in several threads."""

import subprocess
import sys

SCRIPT = """
import gc
import es_engine as es
from es_native.physics.compiler import compiled

envs = es.make_vec("InvertedPendulum-v5", 2, physics="simd")
envs.reset(seed=0)
compiled.cache_clear()
gc.collect()
envs.step(envs.action_space.sample())
"""


def test_a_simulator_outlives_the_cached_copy_of_its_machine_code():
    """If two threads compile one model at once, the code of the second takes the first's place in the cache."""
    process = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, timeout=300)
    assert process.returncode == 0, process.stderr
