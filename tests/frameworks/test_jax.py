"""Once JAX has started its threads, a fork may hang. Other tests fork, so its cases get a process of their own."""

from pathlib import Path


def test_the_cases_with_jax(cli):
    cases = Path(__file__).with_name("jax_cases.py")
    assert "2 passed" in cli("pytest", "-q", "-p", "no:cacheprovider", cases).stdout
