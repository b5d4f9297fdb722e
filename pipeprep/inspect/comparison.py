"""How several stores relate: the images that they share, and what differs between them."""

from collections.abc import Iterator
from itertools import combinations
from typing import Any

from pipeprep.model.labels import Labels
from pipeprep.model.recipe import differences
from pipeprep.model.wording import counted, listed, printable
from pipeprep.store.duplicates import shared_images, signatures_of
from pipeprep.store.formats.contract import Stored


def compare(stores: dict[str, Stored]) -> tuple[list[str], list[dict[str, Any]], list[str]]:
    """Returns the notes, the shared images, and those of the notes that fail under --strict."""
    signatures = {name: signatures_of(stored) for name, stored in stores.items()}
    notes, shared, failures = [], [], []
    for name, other in combinations(stores, 2):
        pair, first, second = f"{name} and {other}", stores[name].contents, stores[other].contents
        same, near = shared_images(
            (stores[name], stores[other]), (signatures[name], signatures[other])
        )
        for twins, noun in ((same, "image"), (near, "near-duplicate")):
            if twins:
                shared.append({"stores": [name, other], "ids": twins, "identical": twins is same})
                examples = listed((a if a == b else f"{a} = {b}" for a, b in twins), 3)
                notes.append(f"{pair} share {counted(len(twins), noun)}: {examples}")
                failures.append(notes[-1])
        if lists := _differing_classes(first.labels, second.labels):
            notes.append(f"{pair} have different class lists: {lists}")
            failures.append(notes[-1])
        notes += [f"{pair} {text}" for text in _feature_differences(first.labels, second.labels)]
        if first.steps != second.steps:
            notes.append(f"{pair} have different recipes: {differences(first.steps, second.steps)}")
    return notes, shared, failures


def _differing_classes(first: Labels, second: Labels) -> str | None:
    if not (first.target and second.target) or first.target.classes == second.target.classes:
        return None
    return " against ".join(
        listed(target.classes or ["none"], 6) for target in (first.target, second.target)
    )


def _feature_differences(first: Labels, second: Labels) -> Iterator[str]:
    targets = [
        name for labels in (first, second) if labels.target for name in labels.target.columns
    ]
    for name, values in first.categories.items():
        if name not in targets and second.categories.get(name, values) != values:
            yield f"would give different one-hot features for the column {printable(name)}"
