"""The commands that the batch scripts and their page show."""

import re

from es_engine.training.config.parse import read_request
from es_engine.training.config.resolve import resolve_new


def test_each_example_names_a_preset_that_covers_its_task(repository):
    text = "".join(path.read_text() for path in [repository / "docs/cluster.md", *repository.glob("launch/*.sh")])
    examples = set(re.findall(r"(\w+-v\d) --preset ([\w-]+)", text))
    assert examples
    for env, preset in examples:
        assert resolve_new(read_request(env, {"preset": preset})).settings.preset == preset
