"""One record of a TFRecord store as tensors, in TensorFlow ops alone."""

from typing import Any

from pipeprep.fields import kind_of
from pipeprep.model.geometry import Size
from pipeprep.model.multi_hot import MultiHot
from pipeprep.model.schema import IMAGE, Field
from pipeprep.reader.batches.layout import BatchLayout
from pipeprep.reader.changes.cpu import TIE
from pipeprep.reader.tf.numpy_feed import WHOLE_DTYPE
from pipeprep.reader.views.store import Store
from pipeprep.store.formats.tf_example import TARGET_INDICES, image_feature


def parser(tf: Any, view: Store, size: Size, layout: BatchLayout) -> Any:
    """A function from a record and its expected id to a dict of its parts."""
    features = {"image_name": tf.io.FixedLenFeature([], tf.string)}
    targets = view.labels.targets
    if isinstance(targets, MultiHot):
        features[TARGET_INDICES] = tf.io.FixedLenSequenceFeature([], tf.int64, allow_missing=True)
    elif targets is not None:
        features["target"] = tf.io.FixedLenFeature(targets.shape[1:], tf.as_dtype(targets.dtype))
    fields = {IMAGE: view.pixels.field} | layout.fields
    in_record = {name: name for name in fields} | {IMAGE: image_feature(view.stored.contents)}
    for name, field in fields.items():
        features[in_record[name]] = tf.io.FixedLenFeature([], tf.string)
        if field.size is None:
            features[f"{name}/shape"] = tf.io.FixedLenFeature([3], tf.int64)

    def parse(record: Any, expected: Any) -> Any:
        example = tf.io.parse_single_example(record, features)
        if isinstance(targets, MultiHot):
            ones = tf.one_hot(example.pop(TARGET_INDICES), targets.width)
            example["target"] = tf.reduce_sum(ones, axis=0)
        for name, field in fields.items():
            values = _decoded(tf, example.pop(in_record[name]), field)
            example[name] = tf.reshape(values, example.pop(f"{name}/shape", field.shape))
        image, resizes = example[IMAGE], size != view.pixels.field.size
        if resizes:
            example[IMAGE] = tf.ensure_shape(_centre(tf, image, size), (*size, view.shape[3]))
        for name, field in layout.fields.items():
            kind, values = kind_of(field), example[name]
            if kind.has_items:
                values = kind.shaped(field, tf.ensure_shape(values, (None, 1, field.depth)))
                if resizes:
                    scale, (down, across) = _scale_and_shift(tf, image, size)
                    matrix = tf.stack([[scale, 0.0, across], [0.0, scale, down]])
                    values = kind.moved_in_graph(field, values, matrix, size, tf)
            else:
                if size != field.size:
                    values = tf.ensure_shape(
                        _nearest_centre(tf, values, size), (*size, field.depth)
                    )
                values = kind.shaped(field, values)
            example[name] = tf.cast(values, kind.loss_dtype(field, WHOLE_DTYPE))
        return example | {"expected": expected}

    return parse


def _decoded(tf: Any, payload: Any, field: Field) -> Any:
    """The right values, which are still to be reshaped."""
    if field.encoding == "jpeg":
        # The default is a faster, rougher transform than the other readers use.
        return tf.io.decode_jpeg(payload, field.depth, dct_method="INTEGER_ACCURATE")
    if field.encoding == "png":
        channels = field.depth if field.depth in (1, 3, 4) else 0  # 0 is as many as the file has.
        return tf.io.decode_png(payload, channels, tf.as_dtype(field.dtype))
    return tf.io.decode_raw(payload, tf.as_dtype(field.dtype))


def _scale_and_shift(tf: Any, image: Any, size: Size) -> tuple[Any, list[Any]]:
    """Of the centre crop. The shift is down and across, in the output's pixels."""
    present, wanted = tf.cast(tf.shape(image)[:2], tf.float32), tf.constant(size, tf.float32)
    scale = tf.reduce_max(wanted / present)
    return scale, tf.unstack((wanted - present * scale) / 2, 2)


def _centre(tf: Any, image: Any, size: Size) -> Any:
    """The centre crop of the other adapters, with the same filter."""
    scale, shift = _scale_and_shift(tf, image, size)
    (resized,) = tf.unstack(
        tf.raw_ops.ScaleAndTranslate(
            images=image[None],
            size=size,
            scale=[scale, scale],
            translation=shift,
            kernel_type="triangle",
        ),
        1,
    )
    return tf.cast(resized if image.dtype.is_floating else tf.round(resized), image.dtype)


def _nearest_centre(tf: Any, raster: Any, size: Size) -> Any:
    """The same crop, with the one value under the centre of each pixel."""
    present, wanted = tf.cast(tf.shape(raster)[:2], tf.float64), tf.constant(size, tf.float64)
    step = tf.reduce_min(present / wanted)
    for axis, count in enumerate(size):
        places = present[axis] / 2 + (tf.range(count, dtype=tf.float64) + (1 - count) / 2) * step
        raster = tf.gather(raster, tf.cast(places + TIE, tf.int32), axis=axis)
    return raster
