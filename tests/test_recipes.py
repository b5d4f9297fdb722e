"""Each recipe of the manual runs by itself, against the real library."""

import os
from importlib.util import find_spec

import pytest
from PIL import Image

from tests.drawing import put
from tests.helpers import packed, python
from tests.manual import BLOCK, RUN_SCRIPT, sections

LEARNT = "assert scores.argmax(1).tolist() == val.targets.tolist()"
# A class is a colour, so the strongest channel of an image says which target belongs to it.
MATCHED = """
for images, targets in {loader}:
    assert images.dtype.is_floating_point and images.shape[1:] == (3, {side}, {side})
    assert images.mean((2, 3)).argmax(1).tolist() == targets.tolist()
"""
CHECKS = {
    "albumentations": MATCHED.format(loader="loader", side=64),
    "timm's transforms": MATCHED.format(loader="val_loader", side=224),
    "Lightning": LEARNT,
    "Accelerate": LEARNT,
    "Hugging Face Trainer": LEARNT
    + "\ntest_set = Dataset(val.with_targets(None), normalize='imagenet', keys=keys)"
    + "\nassert (trainer.predict(test_set).predictions == scores).all()",
    "fastai": LEARNT + "\nassert targets.tolist() == val.targets.tolist()",
}
NEED_TORCHVISION = "timm's transforms", "fastai"
_, *SECTIONS = sections("how-to.md")["Train with other libraries"].split("\n### ")
RECIPES = {section.partition("\n")[0]: BLOCK.search(section)[2] for section in SECTIONS}


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe(name):
    if name in NEED_TORCHVISION and not (find_spec("timm") or os.getenv("EXPECT_TORCHVISION")):
        pytest.skip("needs torchvision: make test-vision")
    for number in range(60):
        color = [number] * 3
        color[number % 3] += 190
        put(f"in/{number % 3}/{number}.png", Image.new("RGB", (32, 32), tuple(color)))
    packed("in", "train.h5", folds=5, duplicates="exact")
    script = put("recipe.py", f"import torch; torch.manual_seed(0)\n{RECIPES[name]}{CHECKS[name]}")
    offline = {"NO_ALBUMENTATIONS_UPDATE": "1", "HF_HUB_OFFLINE": "1"}
    python(RUN_SCRIPT, script, env=os.environ | offline)
