"""From a DataFrame to submission.csv: outside data, out-of-fold predictions and pseudo-labels."""

import numpy as np
import pandas as pd
import torch
from torch import nn

import pipeprep
from pipeprep.reader.torch import Loader

FOLDS = 3
frame, submission = pd.read_csv("train.csv"), pd.read_csv("sample_submission.csv")
frame["path"] = "train/" + frame.image_name + ".jpg"
pipeprep.pack(frame, "own_32.h5", id="path", target="label", size=32, folds=FOLDS)
pipeprep.pack("last_year", "last_year_32.npy", size=32)
pipeprep.pack("test", "test_32.h5", like="own_32.h5")

# Last year's classes are matched by name. Its rows have no fold, so they are always trained on.
data = pipeprep.concat([pipeprep.open("own_32.h5"), pipeprep.open("last_year_32.npy")])
test = pipeprep.open("test_32.h5").select(submission.image_name)
classes = np.array(data.classes)

device = "cuda" if torch.cuda.is_available() else "cpu"
settings = {"normalize": data.stats(), "device": device}
torch.manual_seed(0)


def fit(store):
    """Train a small network. The loss accepts both class numbers and soft labels."""
    blocks = [
        nn.Sequential(
            nn.LazyConv2d(width, 3, padding=1), nn.BatchNorm2d(width), nn.ReLU(), nn.MaxPool2d(2)
        )
        for width in (16, 32, 64)
    ]
    head = nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(64, len(classes))
    model = nn.Sequential(*blocks, *head).to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    augment = ["hflip", "rot90"]
    batches = Loader(store, 16, shuffle=True, drop_last=True, augment=augment, **settings)
    for _epoch in range(25):
        for images, targets in batches:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images), targets).backward()
            optimizer.step()
    return model.eval()


@torch.no_grad()
def predict(model, store):
    """The probability of each class, in the order of store.ids."""
    scores = [model(images) for images, _ in Loader(store, 64, **settings)]
    return torch.cat(scores).softmax(1).cpu().numpy()


out_of_fold, probabilities = {}, np.zeros((len(test), len(classes)))
for fold in range(FOLDS):
    train, val = data.split(fold)
    model = fit(train)
    out_of_fold.update(zip(val.ids, classes[predict(model, val).argmax(1)], strict=True))
    probabilities += predict(model, test) / FOLDS
frame["predicted"] = frame.path.map(out_of_fold)
frame.to_csv("out_of_fold.csv", index=False)

# Add the test images with confident predictions to the training data, with soft labels.
pseudo = test.with_targets(probabilities).subset(probabilities.max(axis=1) > 0.8)
model = fit(pipeprep.concat([data, pseudo]))
submission["label"] = classes[predict(model, test).argmax(1)]
submission.to_csv("submission.csv", index=False)

print(f"pseudo-labels: {len(pseudo)}")
print(f"out-of-fold accuracy: {(frame.predicted == frame.label).mean():.2f}")
