"""The user's files other than modules, such as a MuJoCo model with its meshes: finding them, and hashing them."""

import contextlib
import hashlib
import os
import re
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from xml.etree import ElementTree

from es_engine.user_modules import MOST_FILES, is_users

LARGEST_FILE = 16 * 2**20  # bytes; of a larger file, only the size and this much of the start are hashed
_MODEL_SUFFIXES = (".xml", ".mjcf", ".urdf")
_INPUT_SUFFIXES = (*_MODEL_SUFFIXES, ".json", ".yaml", ".yml", ".npy", ".npz", ".keras")
_ASSET_FOLDERS = ("assetdir", "meshdir", "texturedir")  # attributes of MuJoCo's element `compiler`
_COMMENT = re.compile("<!--.*?-->", re.DOTALL)  # MuJoCo allows two hyphens inside one, and XML does not
_OUTPUT_NAME = re.compile(r"(^|_)(log|out|output|save)(file|path)?(_|$)")  # of an argument
_KERAS_ADDRESS = re.compile(rb'"shared_object_id": \d+')  # differs each time that a model is saved
_FOLDER_NAME = re.compile(r"\w[\w/-]*")
_LONGEST_PATH = 1000


def find_file(name: str, folders: Sequence[str]) -> Path | None:
    """The user's file that a text names, unless it is a log. A relative name is tried in each of the folders."""
    if name.endswith(".log") or len(name) > _LONGEST_PATH or "\0" in name:
        return None
    for folder in folders:
        path = Path(os.path.normpath(os.path.join(folder, os.path.expanduser(name))))
        if os.path.isfile(path) and is_users(path):
            return path
    return None


def texts_in(value: object) -> Iterator[str]:
    """The strings and paths in nested arguments, but for those under a name such as `log_file`."""
    if isinstance(value, str | Path):
        yield str(value)
    elif isinstance(value, Mapping):
        yield from texts_in([item for key, item in value.items() if not _OUTPUT_NAME.search(str(key))])
    elif isinstance(value, list | tuple):
        for item in value[:MOST_FILES]:
            yield from texts_in(item)


def named_in_code(texts: Sequence[str], folders: Sequence[str]) -> list[Path]:
    """The models and parameter files among the strings of some code. Any other file there is more likely an output."""
    files = []
    for text in texts:
        if text.endswith(_INPUT_SUFFIXES):
            file = find_file(text, folders) or find_file(text.lstrip("/"), folders)  # as in `HERE + "/robot.xml"`
            files.append(file or _model_in_subfolder(text, texts, folders))
    return [file for file in files if file is not None]


def with_assets(file: Path) -> list[Path]:
    """A file and, if it is a model, the files that it includes and its meshes and textures."""
    models = [file]
    folders = [str(file.parent)]
    names: list[str] = []
    for model in models:
        folders.append(str(model.parent))
        for element in _elements(model):
            folders += [str(file.parent / element.attrib[key]) for key in _ASSET_FOLDERS if key in element.attrib]
            own_names = [value for key, value in element.attrib.items() if key.startswith("file")]
            names += own_names
            for name in own_names:
                found = find_file(name, folders)
                if found and found.suffix in _MODEL_SUFFIXES and found not in models and len(models) < MOST_FILES:
                    models.append(found)
    assets = [find_file(name, folders) for name in names]  # an included file may have named their folder
    return list(dict.fromkeys([*models, *filter(None, assets)]))


def data_digest(file: Path) -> str:
    """A hash that is blind to line endings, to comments and layout in a model, and to the date in a Keras file."""
    try:
        with open(file, "rb") as stream:
            content = stream.read(LARGEST_FILE)
        if len(content) == LARGEST_FILE:
            content += b"%d" % file.stat().st_size
        return hashlib.sha256(_essence(file, content)).hexdigest()
    except OSError:
        return ""


def _essence(file: Path, content: bytes) -> bytes:
    if elements := _elements(file):
        outline = [(each.tag, sorted(each.attrib.items()), (each.text or "").strip(), len(each)) for each in elements]
        return repr(outline).encode()
    if file.suffix == ".keras":
        with contextlib.suppress(zipfile.BadZipFile, KeyError), zipfile.ZipFile(file) as archive:
            layers = _KERAS_ADDRESS.sub(b"", archive.read("config.json"))
            return layers + b"%d" % archive.getinfo("model.weights.h5").CRC
    is_binary = b"\0" in content
    return content if is_binary else content.replace(b"\r\n", b"\n")


def _elements(file: Path) -> list[ElementTree.Element]:
    """Empty for a file that is no model, or is not well formed."""
    try:
        if file.suffix not in _MODEL_SUFFIXES or file.stat().st_size > LARGEST_FILE:
            return []
        text = file.read_text(errors="replace")
        return list(ElementTree.fromstring(_COMMENT.sub("", text).strip()).iter())
    except (OSError, ElementTree.ParseError):
        return []


def _model_in_subfolder(name: str, texts: Sequence[str], folders: Sequence[str]) -> Path | None:
    """Code often joins the parts of a path, as in `HERE.parent / "assets" / "arm" / "robot.xml"`."""
    if not name.endswith(_MODEL_SUFFIXES) or not folders:
        return None
    parts = [text for text in dict.fromkeys(texts) if _FOLDER_NAME.fullmatch(text)]

    def subfolders(parents: Sequence[str]) -> list[str]:
        return list(filter(os.path.isdir, [os.path.join(parent, part) for parent in parents for part in parts]))

    first_level = subfolders([*folders, os.path.dirname(folders[0])])
    return find_file(name, [*first_level, *subfolders(first_level)])
