"""From train/, test/ and their tables to submission.csv, with Keras on any back end."""

import csv

import keras
from keras import layers

import pipeprep
from pipeprep.reader.keras import Batches

pipeprep.pack("train", "train_48.h5", size=48, labels="train.csv", folds=5)
pipeprep.pack("test", "test_48.h5", like="train_48.h5", labels="sample_submission.csv")
train, val = pipeprep.open("train_48.h5").split(fold=0)
test = pipeprep.open("test_48.h5")

# Batches stay uint8. As a layer, scaling runs on the GPU with the model.
keras.utils.set_random_seed(0)
mean, std = train.stats()
model = keras.Sequential(
    [
        keras.Input(train.image_shape),
        layers.Normalization(mean=255 * mean, variance=(255 * std) ** 2),
    ]
)
for width in (16, 32, 64):
    model.add(layers.Conv2D(width, 3, padding="same"))
    model.add(layers.BatchNormalization(momentum=0.9))
    model.add(layers.ReLU())
    model.add(layers.MaxPooling2D())
model.add(layers.GlobalMaxPooling2D())
model.add(layers.Dense(len(train.classes), activation="softmax"))
model.compile(keras.optimizers.Adam(3e-3), "sparse_categorical_crossentropy", metrics=["accuracy"])
model.fit(Batches(train, 16, shuffle=True, augment=["hflip", "rot90"]), epochs=40, verbose=0)

print(f"validation accuracy: {model.evaluate(Batches(val, 64), verbose=0)[1]:.2f}")
with open("submission.csv", "w", newline="") as file:
    # Unshuffled batches come in the order of test.ids.
    labels = [train.classes[n] for n in model.predict(Batches(test, 64), verbose=0).argmax(1)]
    csv.writer(file).writerows([("image_name", "label"), *zip(test.ids, labels, strict=True)])
