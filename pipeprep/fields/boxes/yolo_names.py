"""The names of YOLO's classes, which lie in the folder of its labels or up to two above it."""

from pipeprep.files.tree import File, Tree
from pipeprep.model import limits
from pipeprep.model.errors import DataError, require
from pipeprep.model.wording import listed, printable
from pipeprep.tables.readers.contract import TableFile

_LISTS = ("data.yaml", "dataset.yaml", "classes.txt", "obj.names")


def class_names(tree: Tree, files: list[File], text_encoding: str | None) -> tuple[list[str], str]:
    """The names, if there are any, and their file. The nearest files that list them must agree."""
    nearest = [file for file in files if file.name.rpartition("/")[2].lower() in _LISTS]
    for depth in (1, 2):
        nearest = nearest or list(filter(None, (tree.above(name, depth) for name in _LISTS)))
    found: dict[str, list[str]] = {}
    for file in nearest:
        label = tree.path_of(file.name)
        try:
            data = tree.read(file, limits.BOX_FILE_BYTES)
        except OSError as error:
            raise DataError(f"cannot read {label}: {error.strerror}") from None
        text = TableFile(label, data, text_encoding).text
        is_yaml = label.lower().endswith(".yaml")
        names = _in_yaml(label, text) if is_yaml else text.rstrip().splitlines()
        found[label] = names = [name.strip() for name in names]
        if not all(names) or len(set(names)) < len(names):
            raise DataError(f"{label} has a blank class, or the same one twice; name each")
    if len(set(map(tuple, found.values()))) > 1:
        raise DataError(f"{listed(found)} name different classes; correct or remove one")
    return next(((names, label) for label, names in found.items()), ([], ""))


def _in_yaml(label: str, text: str) -> list[str]:
    yaml = require("yaml", "yolo", f"reading {label}")
    try:
        names = yaml.load(text, yaml.BaseLoader)["names"]  # All is text, even `no` and `1.0`.
        if isinstance(names, dict):
            names = [names[str(number)] for number in range(len(names))]
        if isinstance(names, list) and all(isinstance(name, str) for name in names):
            return names
    except yaml.YAMLError as error:
        raise DataError(f"{label} is not YAML: {printable(' '.join(str(error).split()))}") from None
    except (KeyError, TypeError, RecursionError):
        pass
    raise DataError(f"{label} needs `names`: a list of the classes, or their numbers from 0")
