"""From scans/STUDY/*.dcm and studies.csv, which has a label for each study, to a classifier."""

import torch
from torch import nn

import pipeprep
from pipeprep.reader.torch import Loader

options = {"pattern": "{study}/*", "labels": "studies.csv", "id": "study", "group": "study"}
pipeprep.pack("scans", "scans.h5", size=32, mode="gray", window="40:400", folds=4, **options)
# Eight slices of each study, in the order of their positions in space.
train, val = pipeprep.open("scans.h5").stack("study", 8).split(fold=0)

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
layers = nn.Conv3d(1, 8, 3), nn.ReLU(), nn.AdaptiveAvgPool3d((6, 1, 1)), nn.Flatten()
model = nn.Sequential(*layers, nn.Linear(48, len(train.classes))).to(device)
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)


def scores(stacks):
    return model(stacks.transpose(1, 2))  # A batch is (B, S, C, H, W), and Conv3d wants C first.


settings = {"normalize": train.stats(), "device": device}
batches = Loader(train, 4, shuffle=True, augment=["hflip", "rot90"], **settings)
for _epoch in range(15):
    for stacks, targets in batches:
        optimizer.zero_grad()
        nn.functional.cross_entropy(scores(stacks), targets).backward()
        optimizer.step()

with torch.no_grad():
    predicted = torch.cat([scores(stacks) for stacks, _ in Loader(val, 4, **settings)]).argmax(1)
print(f"validation accuracy: {(predicted.cpu().numpy() == val.targets).mean():.2f}")
