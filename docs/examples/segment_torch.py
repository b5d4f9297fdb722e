"""From train/, masks/ and test/ to submission.csv, with a small U-Net in PyTorch."""

import csv

import torch
from torch import nn

import pipeprep
from pipeprep.reader.augment import Augment
from pipeprep.reader.torch import Loader

pipeprep.pack("train", "train_48.h5", size=48, masks="masks", mask_threshold=128, folds=5)
pipeprep.pack("test", "test_48.h5", like="train_48.h5")
train, val = pipeprep.open("train_48.h5").split(fold=0)
test = pipeprep.open("test_48.h5")

geometry = {"rotate": 45, "shift": 0.1, "zoom": 0.1, "shear": 10}
colors = {"brightness": 0.2, "contrast": 0.2, "saturation": 0.2, "hue": 0.1}
augment = Augment(
    hflip=True, vflip=True, rot90=True, crop=True, blur=0.01, cutout=(2, 0.1), **geometry, **colors
)


def block(width):
    return nn.Sequential(nn.LazyConv2d(width, 3, padding=1), nn.BatchNorm2d(width), nn.ReLU())


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.ModuleList([block(8), block(16)])
        self.bottom = block(32)
        self.up = nn.ModuleList([block(16), block(8)])
        self.head = nn.Conv2d(8, 2, 1)

    def forward(self, x):
        skips = []
        for layer in self.down:
            skips.append(layer(x))
            x = nn.functional.max_pool2d(skips[-1], 2)
        x = self.bottom(x)
        for layer in self.up:
            x = layer(torch.cat([nn.functional.interpolate(x, scale_factor=2), skips.pop()], 1))
        return self.head(x)


device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
model = UNet().to(device)
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)

settings = {"normalize": train.stats(), "device": device}
batches = Loader(train, 8, shuffle=True, augment=augment, **settings)
for _epoch in range(12):
    for images, masks in batches:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images), masks).backward()
        optimizer.step()


@torch.no_grad()
def predict(store):
    """Scores (N, H, W) in the order of store.ids. Above 0 means that class 1 is more likely."""
    model.eval()
    scores = torch.cat([model(images) for images, _ in Loader(store, 64, **settings)])
    return (scores[:, 1] - scores[:, 0]).cpu().numpy()


found, true = predict(val) > 0, val.masks[:] == 1
print(f"validation Dice: {2 * (found & true).sum() / (found.sum() + true.sum()):.2f}")
with open("submission.csv", "w", newline="") as file:
    writer = csv.writer(file)
    writer.writerow(["id", "pixels"])
    for row, scores in enumerate(predict(test)):
        on_the_original = test.restore(row, scores > 0)
        writer.writerow([test.ids[row], pipeprep.to_rle(on_the_original, order="columns")])
