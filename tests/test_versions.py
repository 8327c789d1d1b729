"""The versions and the platforms that setup.cfg declares."""

import configparser
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

TEST_TOOLS = ["pytest>=8", "pytest-xdist>=3.6", "hypothesis>=6.100", "psutil>=6", "pandas>=2.2.2"]
# Between them, these use every dependency. Most tests of the SIMD simulator need the newest MuJoCo.
TESTS_AT_LOWEST_VERSIONS = [
    "tests/cli/test_train_command.py",
    "tests/environments/test_agents.py",
    "tests/environments/test_vector.py",
    "tests/experiments/test_plot.py",
    "tests/experiments/test_video.py",
    "tests/experiments/test_export.py::test_an_export_replaces_an_earlier_export",
    "tests/physics/test_tracing.py",
    "tests/policies/test_pixels.py",
    "tests/robots/test_robot_randomization.py",
    "tests/robots/test_robot_slips.py",
    "tests/search/test_minimize.py",
    "tests/storage",
    "tests/training/test_callbacks.py",
]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def uv(*arguments):
    return run(sys.executable, "-m", "uv", *arguments)


def declared_requirements(repository):
    """Those of the core and of each extra. Old versions of Gymnasium would build Box2D from its source."""
    config = configparser.ConfigParser()
    config.read(repository / "setup.cfg")
    extras = config["options.extras_require"]
    lists = [config["options"]["install_requires"]]
    lists += [extras[name] for name in extras if name not in ("all", "dev", "box2d")]
    return [line for text in lists for line in text.splitlines() if line]


def test_the_engine_works_with_the_lowest_versions(repository):
    python = Path("venv/bin/python").absolute()
    uv("venv", "--python", sys.executable, "venv")
    requirements = [*declared_requirements(repository), *TEST_TOOLS]
    uv("pip", "install", "--python", python, "--resolution", "lowest-direct", *requirements)
    uv("pip", "install", "--python", python, "--no-deps", "--editable", repository)
    assert "gymnasium==1.1.0" in uv("pip", "freeze", "--python", python).split()

    variables = os.environ | {"PATH": f"{python.parent}{os.pathsep}{os.defpath}"}
    run(python, "-m", "pytest", "-n", "2", *TESTS_AT_LOWEST_VERSIONS, cwd=repository, env=variables)
    Path("space.toml").write_text("sigma = [0.1, 0.2]")
    tuning = ["--space", "space.toml", "--trials", "2", "--seeds", "1", "--generations", "2"]
    run(python.with_name("es-tune"), "CartPole-v1", *tuning, env=variables)


def test_all_extras_resolve_to_wheels_on_linux_on_arm(repository):
    Path("all.in").write_text(f"es-engine[all] @ {repository.as_uri()}")
    platform = ["--python-platform", "aarch64-manylinux_2_28"]
    pins = uv("pip", "compile", "all.in", *platform, "--no-annotate", "--no-header").splitlines()
    libraries = [pin for pin in pins if "==" in pin]
    assert any(pin.startswith("tensorflow==") for pin in libraries)
    Path("pins.in").write_text("\n".join(libraries))
    uv("pip", "compile", "pins.in", *platform, "--only-binary", ":all:")
