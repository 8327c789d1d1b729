"""docs/optimizers.md against the code."""

import re
from pathlib import Path

import es_engine as es
from es_engine.optimizers import option_names

MANUAL = (Path(__file__).parents[2] / "docs" / "optimizers.md").read_text(encoding="utf-8")


def test_the_snippets_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)), names)
    assert names["result"].success
    assert names["opt"].best_fitness < 1e-8


def test_every_option_is_described(cls):
    assert [name for name in [*option_names(cls), *es.minimize.__kwdefaults__] if f"`{name}`" not in MANUAL] == []
