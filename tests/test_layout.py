"""Rules of the source tree that the linters do not check."""

import ast
import configparser
from collections import defaultdict

EXPORT_TEMPLATE = "standalone.py"  # text for the user's own file, where its class is called Policy


def source_files(repository):
    return [*(repository / "es_engine").rglob("*.py"), *(repository / "native/es_native").rglob("*.py")]


def classes(repository):
    for path in source_files(repository):
        if path.name != EXPORT_TEMPLATE:
            for node in ast.walk(ast.parse(path.read_text())):
                if isinstance(node, ast.ClassDef):
                    yield str(path.relative_to(repository)), node


def test_no_two_classes_share_a_name(repository):
    places = defaultdict(list)
    for path, node in classes(repository):
        places[node.name.lstrip("_")].append(path)
    assert "SearchLoop" in places
    assert {name: paths for name, paths in places.items() if len(paths) > 1} == {}


def test_every_class_says_what_it_is_for(repository):
    assert [f"{path}: {node.name}" for path, node in classes(repository) if not ast.get_docstring(node)] == []


def test_every_package_is_installed(repository):
    config = configparser.ConfigParser()
    config.read(repository / "setup.cfg")
    folders = {path.parent.relative_to(repository) for path in source_files(repository)}
    packages = {".".join(folder.parts).removeprefix("native.") for folder in folders}
    assert set(config["options"]["packages"].split()) == packages
