"""From train/, masks/ and test/ to a full-size mask for each test image, by way of tiles."""

from pathlib import Path

import torch
from PIL import Image
from torch import nn

import pipeprep
from pipeprep.reader.torch import Loader

pipeprep.pack("train", "train_tiles.h5", tile=64, masks="masks", mask_threshold=128)
pipeprep.pack("test", "test_tiles.h5", like="train_tiles.h5", overlap=16)
train, test = pipeprep.open("train_tiles.h5"), pipeprep.open("test_tiles.h5")

torch.manual_seed(0)
model = nn.Sequential(nn.Conv2d(3, 8, 7, padding=3), nn.ReLU(), nn.Conv2d(8, 2, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
for images, masks in Loader(train, 8, shuffle=True, normalize=train.stats()):
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(images), masks).backward()
    optimizer.step()


@torch.no_grad()
def chances():
    """Of class 1, as an (H, W) array for each tile in turn."""
    for images, _ in Loader(test, 64, normalize=train.stats()):
        yield from model(images).softmax(1)[:, 1].numpy()


Path("predicted").mkdir(exist_ok=True)
for name, whole in test.stitch(chances()):
    Image.fromarray(whole > 0.5).save(f"predicted/{name}.png")
