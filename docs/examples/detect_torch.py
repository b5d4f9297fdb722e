"""From train/, train.csv and test/ to submission.csv, with a small torchvision detector."""

import csv

import torch
from torch import nn
from torchvision.models.detection import FCOS
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.fcos import FCOSHead
from torchvision.ops import box_iou

import pipeprep
from pipeprep.reader.augment import Augment
from pipeprep.reader.torch import Loader

pipeprep.pack("train", "train_64.h5", size=64, boxes="train.csv", folds=5)
pipeprep.pack("test", "test_64.h5", like="train_64.h5")
train, val = pipeprep.open("train_64.h5").split(fold=0)
test = pipeprep.open("test_64.h5")
classes = train.boxes.classes


def block(width, stride):
    return nn.Sequential(nn.LazyConv2d(width, 3, stride, 1), nn.BatchNorm2d(width), nn.ReLU())


device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
backbone = nn.Sequential(block(16, 2), block(32, 2), block(64, 2), block(64, 1))
backbone.out_channels = 64
# FCOS and RetinaNet count classes from 0. Faster R-CNN keeps 0 for the background: add 1 there.
model = FCOS(
    backbone,
    len(classes),
    min_size=64,
    max_size=64,
    anchor_generator=AnchorGenerator(((8,),), ((1.0,),)),
    head=FCOSHead(64, 1, len(classes), num_convs=1),
    score_thresh=0.4,
    nms_thresh=0.3,
).to(device)
nn.init.ones_(model.head.regression_head.bbox_reg.bias)  # Boxes that start empty may never grow.
optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)

settings = {"normalize": "unit", "device": device}  # The model subtracts the mean itself.
augment = Augment(hflip=True, vflip=True)
batches = Loader(train, 8, shuffle=True, augment=augment, seed=0, **settings)
for _epoch in range(25):
    for images, boxes in batches:
        optimizer.zero_grad()
        sum(model(images, boxes).values()).backward()
        optimizer.step()


@torch.no_grad()
def predict(store):
    """A row for each box that is found, with its edges in the pixels of the original image."""
    model.eval()
    outputs = [found for images, _ in Loader(store, 64, **settings) for found in model(images)]
    rows = []
    for row, found in enumerate(outputs):
        on_the_original = store.restore_boxes(row, found["boxes"].cpu().numpy()).tolist()
        labels, scores = found["labels"].tolist(), found["scores"].tolist()
        for box, label, score in zip(on_the_original, labels, scores, strict=True):
            rows.append([store.ids[row], *box, classes[label], score])
    return rows


def is_found(true, rows):
    alike = [row[1:5] for row in rows if (row[0], row[5]) == (true[0], true[5])]
    box = torch.tensor([list(map(float, true[1:5]))])
    return bool(alike) and bool(box_iou(box, torch.tensor(alike)).max() > 0.5)


with open("train.csv", newline="") as file:
    header, *annotations = csv.reader(file)
answers, found = [row for row in annotations if row[0] in val.ids], predict(val)
hits = sum(is_found(true, found) for true in answers)
print(f"validation F1 at IoU 0.5: {2 * hits / (len(answers) + len(found)):.2f}")
with open("submission.csv", "w", newline="") as file:
    csv.writer(file).writerows([[*header, "score"], *predict(test)])
