"""From train/, test/ and their tables to submission.csv, with PyTorch."""

import csv

import torch
from torch import nn

import pipeprep
from pipeprep.reader.torch import Loader

pipeprep.pack("train", "train_48.h5", size=48, labels="train.csv", folds=5)
pipeprep.pack("test", "test_48.h5", like="train_48.h5", labels="sample_submission.csv")
train, val = pipeprep.open("train_48.h5").split(fold=0)
test = pipeprep.open("test_48.h5")

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
blocks = [
    nn.Sequential(
        nn.LazyConv2d(width, 3, padding=1), nn.BatchNorm2d(width), nn.ReLU(), nn.MaxPool2d(2)
    )
    for width in (16, 32, 64)
]
head = nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(64, len(train.classes))
model = nn.Sequential(*blocks, *head).to(device)
optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)

settings = {"normalize": train.stats(), "device": device}
batches = Loader(train, 16, shuffle=True, augment=["hflip", "rot90"], **settings)
for _epoch in range(40):
    for images, targets in batches:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images), targets).backward()
        optimizer.step()


@torch.no_grad()
def predict(store):
    """Unshuffled batches come in the order of store.ids."""
    model.eval()
    scores = [model(images) for images, _ in Loader(store, 64, **settings)]
    return torch.cat(scores).argmax(1).cpu().numpy()


print(f"validation accuracy: {(predict(val) == val.targets).mean():.2f}")
with open("submission.csv", "w", newline="") as file:
    labels = [train.classes[number] for number in predict(test)]
    csv.writer(file).writerows([("image_name", "label"), *zip(test.ids, labels, strict=True)])
