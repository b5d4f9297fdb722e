"""What a picture is opened for."""

from enum import Enum, auto

from pipeprep.model.recipe import Recipe


class Wanted(Enum):
    VIEW = auto()  # its pixels as a viewer shows them
    VALUES = auto()  # the numbers behind those, for a window
    BANDS = auto()  # the numbers of all its bands
    CLASSES = auto()  # class numbers, or palette indices


def wanted_by(recipe: Recipe) -> Wanted:
    if recipe.bands:
        return Wanted.BANDS
    return Wanted.VALUES if recipe.window else Wanted.VIEW
