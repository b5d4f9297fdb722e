"""DICOM: uncompressed against the usual script, and compressed against the decoder alone."""

from pathlib import Path

import imagecodecs
import numpy as np
from PIL import Image
from pydicom import Dataset, dcmwrite, uid
from pydicom.dataset import FileMetaDataset
from pydicom.encaps import encapsulate

from benchmarks.harness import Bench, table

_SIDE, _SIZE, _DISTINCT = 3000, 512, 2
# The transfer syntax, its encoder, and how many files make a run of several seconds.
_KINDS = {
    "uncompressed": (uid.ExplicitVRLittleEndian, None, 200),
    "lossless JPEG": (
        uid.JPEGLosslessSV1,
        lambda values: imagecodecs.jpeg8_encode(values, lossless=True, bitspersample=12),
        120,
    ),
    "JPEG-LS": (uid.JPEGLSLossless, imagecodecs.jpegls_encode, 50),
    "JPEG 2000": (
        uid.JPEG2000Lossless,
        lambda values: imagecodecs.jpeg2k_encode(values, codecformat="j2k", bitspersample=12),
        8,
    ),
}


def dicom(bench: Bench) -> str:
    rows = []
    for name, (_, encode, usual_count) in _KINDS.items():
        count = bench.capped(usual_count)
        source, store = _corpus(bench, name, count), bench.out / "s.npy"
        options = ["--size", _SIZE, "--fit", "stretch", "--mode", "gray"]
        peer = "the decoder alone" if encode else "the usual script"
        theirs = bench.script(
            "peers", "dicom_scripts.py", "decode" if encode else "usual", source, store, _SIZE
        )
        seconds = bench.race(
            {
                "ours": [bench.python("dev"), "-m", "pipeprep", "pack", source, store, *options],
                "peer": theirs,
            }
        )
        rates = [f"{count / seconds[who]:.1f}" for who in ("ours", "peer")]
        speed = f"{seconds['peer'] / seconds['ours']:.2f}x"
        rows.append([name, rates[0], f"{rates[1]} ({peer})", speed])
    return table([f"{_SIDE:,} px to {_SIZE}, images/s", "pipeprep", "peer", "speed"], rows)


def _corpus(bench: Bench, name: str, count: int) -> Path:
    """Enlarged photos with a detector's noise, in 12 bits. Most are links, to spare the disk."""
    syntax, encode, _ = _KINDS[name]
    folder = bench.work / "corpora" / f"{syntax.keyword}_{count}"
    if (folder / f"{count - 1}.dcm").exists():
        return folder
    folder.mkdir(parents=True, exist_ok=True)
    photos = sorted((bench.photos / "isic_1024").rglob("*.jpg"))
    for number in range(_DISTINCT):
        smooth = Image.open(photos[number]).convert("F").resize((_SIDE, _SIDE))
        noisy = np.random.default_rng(number).normal(np.asarray(smooth) * 16, 12)
        values = noisy.clip(0, 4095).astype(np.uint16)
        header = Dataset()
        header.file_meta = FileMetaDataset()
        header.SOPClassUID = uid.ComputedRadiographyImageStorage
        header.set_pixel_data(values, "MONOCHROME1", 12)
        header.WindowCenter, header.WindowWidth = 2200, 3000
        if encode:
            header.PixelData = encapsulate([bytes(encode(values))])
            header["PixelData"].VR = "OB"
        header.file_meta.TransferSyntaxUID = syntax
        dcmwrite(folder / f"{number}.dcm", header, enforce_file_format=True)
    for number in range(_DISTINCT, count):
        (folder / f"{number}.dcm").unlink(missing_ok=True)
        (folder / f"{number}.dcm").hardlink_to(folder / f"{number % _DISTINCT}.dcm")
    return folder
