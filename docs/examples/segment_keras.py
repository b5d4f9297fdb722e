"""From train/, masks/ and test/ to submission.csv, with a small U-Net in Keras on any back end."""

import csv

import keras
from keras import layers

import pipeprep
from pipeprep.reader.augment import Augment
from pipeprep.reader.keras import Batches

pipeprep.pack("train", "train_48.h5", size=48, masks="masks", mask_threshold=128, folds=5)
pipeprep.pack("test", "test_48.h5", like="train_48.h5")
train, val = pipeprep.open("train_48.h5").split(fold=0)
test = pipeprep.open("test_48.h5")

geometry = {"rotate": 45, "shift": 0.1, "zoom": 0.1, "shear": 10}
colors = {"brightness": 0.2, "contrast": 0.2, "saturation": 0.2, "hue": 0.1}
augment = Augment(
    hflip=True, vflip=True, rot90=True, crop=True, blur=0.01, cutout=(2, 0.1), **geometry, **colors
)


def block(x, width):
    x = layers.Conv2D(width, 3, padding="same")(x)
    return layers.ReLU()(layers.BatchNormalization(momentum=0.9)(x))


keras.utils.set_random_seed(0)
x = images = keras.Input(train.image_shape)
skips = []
for width in (8, 16):
    skips.append(block(x, width))
    x = layers.MaxPooling2D()(skips[-1])
x = block(x, 32)
for width in (16, 8):
    x = block(layers.concatenate([layers.UpSampling2D()(x), skips.pop()]), width)
model = keras.Model(images, layers.Conv2D(2, 1)(x))
loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
model.compile(keras.optimizers.Adam(1e-2), loss)

normalize = train.stats()
batches = Batches(train, 8, shuffle=True, augment=augment, normalize=normalize)
model.fit(batches, epochs=12, verbose=0)


def predict(store):
    """Scores (N, H, W) in the order of store.ids. Above 0 means that class 1 is more likely."""
    scores = model.predict(Batches(store, 64, normalize=normalize), verbose=0)
    return scores[..., 1] - scores[..., 0]


found, true = predict(val) > 0, val.masks[:] == 1
print(f"validation Dice: {2 * (found & true).sum() / (found.sum() + true.sum()):.2f}")
with open("submission.csv", "w", newline="") as file:
    writer = csv.writer(file)
    writer.writerow(["id", "pixels"])
    for row, scores in enumerate(predict(test)):
        on_the_original = test.restore(row, scores > 0)
        writer.writerow([test.ids[row], pipeprep.to_rle(on_the_original, order="columns")])
