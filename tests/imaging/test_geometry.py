import numpy as np
from PIL import Image

from pipeprep.imaging.sample import Sample
from pipeprep.model.geometry import Geometry
from pipeprep.model.recipe import Recipe
from tests.drawing import encoded, photo


def rendered(data, *steps):
    return Sample([data], steps[0]).render(steps, None)


def test_a_chain_tells_what_each_step_did():
    exif = Image.Exif()
    exif[274] = 6
    padded, cropped = Recipe(size=(40, 40), fit="pad", encoding="png"), Recipe(size=(10, 20))
    result = rendered(encoded(photo(200, 100), exif=exif), padded, cropped)
    assert result.geometries == (
        Geometry(6, (200, 100), (0, 0, 100, 200), (40, 20), (40, 40)),
        Geometry(1, (40, 40), (0, 10, 40, 30), (10, 20), (10, 20)),
    )
    assert result.geometries[0].offset == (0, 10)
    assert result.pixels().shape == (10, 20, 3) and result.payloads == [result.pixels().tobytes()]
    assert np.flatnonzero(result.pixels().max(axis=(0, 2)) > 30).tolist() == list(range(5, 15))


def test_a_copied_jpeg_has_a_geometry_and_pixels():
    result = rendered(encoded(photo(64, 48)), Recipe(encoding="jpeg"))
    assert result.pixels().shape == (48, 64, 3) and result.geometries[0].source_size == (48, 64)
