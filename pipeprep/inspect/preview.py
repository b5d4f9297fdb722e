"""A contact sheet: a few images of every class, with their ids, labels and other fields."""

import math
import unicodedata

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from pipeprep.fields import kind_of
from pipeprep.imaging.pixels import as_image, full_scale, on_white, to_dtype
from pipeprep.model.arrays import Array, split_by, texts
from pipeprep.model.recipe import Recipe
from pipeprep.model.wording import printable
from pipeprep.reader.views.store import Store

_TILES, _MOST_TILES, _COLUMNS = 24, 2000, 8
_TILE, _CAPTION, _GAP = 128, 30, 8
_STAIN_COLORS = {
    "red": (1, 0, 0),
    "green": (0, 1, 0),
    "blue": (0, 0, 1),
    "yellow": (1, 1, 0),
    "magenta": (1, 0, 1),
    "cyan": (0, 1, 1),
}


def contact_sheet(store: Store) -> Image.Image:
    rows = _chosen_rows(store)
    columns = min(len(rows), max(_COLUMNS, math.isqrt(len(rows))))
    cell_width, cell_height = _TILE + _GAP, _TILE + _CAPTION + _GAP
    size = columns * cell_width + _GAP, math.ceil(len(rows) / columns) * cell_height + _GAP
    sheet = Image.new("RGB", size, (244, 244, 244))
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(12)
    others = [store.field(name) for name in store.fields[1:]]
    for place, (row, name) in enumerate(zip(rows, texts(store.labels.ids[rows]), strict=True)):
        left, top = _GAP + place % columns * cell_width, _GAP + place // columns * cell_height
        tile = _viewable(store[row], _plane_names(store.recipe))
        stored_size = tile.height, tile.width
        enlarging = max(tile.size) < _TILE
        kernel = Image.Resampling.NEAREST if enlarging else Image.Resampling.BICUBIC
        scale = _TILE / max(tile.size)
        tile = tile.resize((math.ceil(tile.width * scale), math.ceil(tile.height * scale)), kernel)
        for rows_of_field in others:
            field = rows_of_field.pixels.field
            tile = kind_of(field).drawn(field, rows_of_field[row], tile, stored_size)
        sheet.paste(tile, (left, top + _TILE - tile.height))
        captions = [(name, "#5a5a5a")]
        if target := store.labels.name_of_target(row):
            captions.insert(0, (target, "black"))
        for line, (text, color) in enumerate(captions):
            pen.text((left, top + _TILE + 2 + 14 * line), _shortened(text, font), color, font)
    return sheet


def _chosen_rows(store: Store) -> list[int]:
    """A few rows of each class, spread evenly through it."""
    labels = store.labels
    classes: Array | None
    if sets := labels.label_sets():
        rows, classes = sets.owners, sets.indices
    else:
        rows, classes = np.arange(len(store)), labels.class_of_rows()
    members = []
    if classes is not None:
        order = np.argsort(classes, kind="stable")
        members = split_by(rows[order], classes[order])
    each = math.ceil(_TILES / max(1, len(members)))
    chosen: dict[int, None] = {}
    for rows in members[:_MOST_TILES] or [np.arange(len(store))]:
        chosen |= dict.fromkeys(rows[np.linspace(0, len(rows) - 1, each).astype(int)].tolist())
    return list(chosen)


def _plane_names(recipe: Recipe) -> tuple[str, ...]:
    """A name for each channel that gets a tint. Three bands or windows need none: they are RGB."""
    if recipe.channels or recipe.planes == 3:
        return recipe.channels
    return ("",) * recipe.planes


def _viewable(image: Array, channels: tuple[str, ...]) -> Image.Image:
    if image.dtype != np.uint8:
        values = np.nan_to_num(image.astype(np.float32)) / full_scale(image.dtype)
        # Twelve bits in sixteen would look black, and a transform may have left 0-1.
        colors = values if channels else values[..., :3]
        low, high = min(colors.min(), 0), colors.max()
        if high > low and (high < 0.25 or high > 1 or low < 0):
            colors[:] = (colors - low) / (high - low)
        image = to_dtype(values, "uint8")
    if len(channels) > 1:
        defaults = list(_STAIN_COLORS.values())
        tints = [
            _STAIN_COLORS.get(name.lower(), defaults[k % 6]) for k, name in enumerate(channels)
        ]
        mixed = image @ np.array(tints, np.float32)
        # Stains are mostly dark, but bands are bright all over and would add up to white.
        if not all(name.lower() in _STAIN_COLORS for name in channels):
            mixed *= 255 / max(255, mixed.max())
        image = mixed.round().clip(0, 255).astype(np.uint8)
    return as_image(on_white(image) if image.shape[2] == 4 else image).convert("RGB")


def _shortened(text: str, font: ImageFont.FreeTypeFont | ImageFont.ImageFont) -> str:
    """Cut to the width of a tile. Ids differ at either end, so the middle is what goes."""
    # Pillow's own font has only ASCII.
    letters = (
        char for char in unicodedata.normalize("NFKD", text) if not unicodedata.combining(char)
    )
    text = printable("".join(letters)).encode("ascii", "backslashreplace").decode()
    shown, half = text, min(len(text) // 2, 20)
    while len(shown) > 42 or font.getlength(shown) > _TILE:
        shown = f"{text[:half]}..{text[len(text) - half :]}"
        half -= 1
    return shown
