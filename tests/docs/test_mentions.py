"""Every link, file, class and function that the manual mentions exists."""

import pkgutil
import re

import pytest

import es_engine as es

SOURCE_FOLDERS = ("es_engine", "native", "benchmarks", "examples", "launch", "tests", "docs")
REPOSITORY_PATH = re.compile(rf"(?<![\w/.-])(?:{'|'.join(SOURCE_FOLDERS)})/[\w/.-]*[\w/]")
FILES_THAT_RECIPES_CREATE = {"es_engine/optimizers/truncation.py", "es_engine/rl/my_learner.py"}

CLASS_NAME = re.compile(r"[A-Z]+[a-z]\w*")
CLASSES_OF_OTHER_LIBRARIES = {
    "Python": {"None", "True", "False", "KeyboardInterrupt", "StopIteration", "ValueError", "Annotated", "Literal"},
    "EvoTorch": {"NEProblem"},
    "PyTorch": {"Conv2d", "GRUCell", "LSTMCell", "Linear"},
    "Gymnasium": {
        "AsyncVectorEnv",
        "AtariPreprocessing",
        "Box",
        "Dict",
        "Discrete",
        "MultiDiscrete",
        "FrameStackObservation",
        "NormalizeObservation",
        "NormalizeReward",
        "SyncVectorEnv",
        "TimeLimit",
        "Tuple",
    },
    "Keras": {
        "Activation",
        "Conv2D",
        "Dense",
        "Dropout",
        "Embedding",
        "Flatten",
        "GaussianNoise",
        "Identity",
        "ReLU",
        "Reshape",
    },
}


@pytest.fixture(scope="module")
def source(repository):
    """The text of all source files."""
    paths = [*repository.glob("es_engine/**/*.py"), *repository.glob("native/**/*.py")]
    return "\n".join(path.read_text(encoding="utf-8") for path in paths)


def anchor(heading):
    """The anchor that GitHub gives a heading."""
    return re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")


def test_every_link_leads_to_a_file_and_a_heading(page, manual):
    broken = []
    for link in re.findall(r"\]\(([^)]+)\)", page.prose):
        if link.startswith("https://"):
            continue
        file, _, fragment = link.partition("#")
        target = page.path.parent / file if file else page.path
        if not target.exists() or (fragment and fragment not in map(anchor, manual[target.name].headings())):
            broken.append(link)
    assert broken == []


def test_the_readme_links_to_every_page(manual):
    pages = manual.keys() - {"README.md"}
    assert [name for name in pages if f"](docs/{name})" not in manual["README.md"].text] == []


def test_every_path_exists(page, repository):
    paths = set(REPOSITORY_PATH.findall(page.text)) - FILES_THAT_RECIPES_CREATE
    assert [path for path in paths if not (repository / path).exists()] == []


def test_every_page_that_the_source_cites_exists(source, manual):
    assert set(re.findall(r"docs/([\w-]+\.md)", source)) <= manual.keys()


def test_every_class_exists(page, source):
    known = set(re.findall(r"^class (\w+)", source, re.MULTILINE)).union(*CLASSES_OF_OTHER_LIBRARIES.values())
    mentioned = {span for span in page.code_spans() if CLASS_NAME.fullmatch(span)}
    assert mentioned - known == set()


def test_every_method_exists(page, source):
    """For mentions such as `SearchLoop.run`."""
    for span in page.code_spans():
        match = re.fullmatch(rf"({CLASS_NAME.pattern})\.(\w+)", span)
        if match:
            body = re.search(rf"^class {match[1]}\b.*?(?=^\S|\Z)", source, re.DOTALL | re.MULTILINE)
            assert body, span
            assert re.search(rf"\b{match[2]}\b", body[0]), span


def test_every_name_in_the_package_exists(page):
    assert set(re.findall(r"(?<![\w/-])es\.(\w+)", page.text)) <= set(es.__all__)
    for span in page.code_spans():
        if re.fullmatch(r"es_engine(\.\w+)+", span):
            pkgutil.resolve_name(span)
