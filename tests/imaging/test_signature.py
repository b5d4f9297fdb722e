import numpy as np
import pytest

from pipeprep.imaging.signature import SIGNATURE_BYTES, THUMBNAIL_BYTES, signatures


def signature(pixels):
    return signatures(pixels[None]).tobytes()


def thumbnail(pixels):
    return np.frombuffer(signature(pixels), np.uint8)[:THUMBNAIL_BYTES].astype(int)


def noise(*shape):
    return np.random.RandomState(0).randint(256, size=shape).astype(np.uint8)


def test_the_bytes_never_change():
    assert signature(noise(20, 27, 3)).hex() == (
        "73626e8f78798e728b5a7b7b768c7c758390657c82866f728b8d717c7e938aa1858381"
        "837b6f887681817281706f888e87848a839f6e755d82817e747c7b91848685847e7b7b"
        "7e748175887e8476798080737e8089857080857b7b81877c7d7b36bf29f46bbd2207"
    )


@pytest.mark.parametrize("shape", [(1, 1), (3, 50), (16, 8), (37, 21), (2100, 2)])
def test_cells_are_exact_means(shape):
    pixels = noise(*shape, 1) | 192
    means = pixels.repeat(8, 0).repeat(8, 1).reshape(8, shape[0], 8, shape[1]).mean(axis=(1, 3))
    assert np.abs(thumbnail(pixels)[:64] - means.ravel()).max() < 0.51
    assert (thumbnail(pixels)[64:] == 128).all()
    assert (thumbnail(pixels) == thumbnail(pixels.repeat(3, axis=2))).all()


def test_colours_are_those_of_jpeg():
    assert thumbnail(np.uint8([[[255, 0, 0]]])).tolist() == [77] * 64 + [85, 255] * 16


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float16", "float32"])
@pytest.mark.parametrize("channels", [1, 2, 3, 4, 13, 64])
def test_any_array_alone_or_in_a_batch(dtype, channels):
    images = noise(3, 9, 14, channels).astype(dtype)[:, ::-1]
    images[2] = 0
    batch = signatures(images)
    assert batch.shape == (3, SIGNATURE_BYTES) and SIGNATURE_BYTES % 8 == 0
    assert [row.tobytes() for row in batch] == [signature(image.copy()) for image in images]
    assert (thumbnail(images[0]) == thumbnail(images[0].repeat(3, 0).repeat(2, 1))).all()


def test_deep_images_are_stretched_whatever_their_range():
    pixels = noise(8, 8, 1)
    pixels[0, :2, 0] = 0, 255
    values = pixels.astype(np.float32)
    deep = [pixels.astype(np.uint16) * 16, values / 255, values * 1e30, values * 8 - 1000]
    for image in [*deep, values.astype(np.float16)]:
        assert np.abs(thumbnail(image) - thumbnail(pixels)).max() <= 1
    values[0, 0] = np.nan
    assert (thumbnail(values) == thumbnail(pixels)).all()
