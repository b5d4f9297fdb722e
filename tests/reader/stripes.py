import numpy as np
from PIL import Image

from tests.drawing import put


def draw_stripes(folder, count):
    random = np.random.default_rng(0)
    for number in range(count):
        wave = 128 + 90 * np.sin(np.arange(48) / random.uniform(1.5, 3) + random.uniform(0, 6))
        pixels = (
            (wave[:, None, None] + random.normal(0, 10, (48, 48, 3))).clip(0, 255).astype(np.uint8)
        )
        turned = pixels.swapaxes(0, 1) if number % 2 else pixels
        put(folder / ("across", "down")[number % 2] / f"{number}.jpg", Image.fromarray(turned))
    return folder
