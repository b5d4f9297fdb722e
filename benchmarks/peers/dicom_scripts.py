"""python dicom_scripts.py usual|decode SOURCE OUTPUT.npy SIZE"""

import sys
from pathlib import Path

import numpy as np
import pydicom
from joblib import Parallel, delayed


def usual(path, size):
    """As in the first notebook of a competition."""
    import cv2
    from pydicom.pixels import apply_voi_lut

    header = pydicom.dcmread(path)
    image = apply_voi_lut(header.pixel_array, header)
    image = (image - image.min()) / (image.max() - image.min())
    if header.PhotometricInterpretation == "MONOCHROME1":
        image = 1 - image
    return (cv2.resize(image, (size, size)) * 255).astype(np.uint8)


def decode(path, size):
    """The codec that pipeprep uses, with no window, resize or output."""
    import imagecodecs
    from pydicom.encaps import get_frame

    header = pydicom.dcmread(path)
    codec = {
        pydicom.uid.JPEGLosslessSV1: imagecodecs.jpeg8_decode,
        pydicom.uid.JPEGLSLossless: imagecodecs.jpegls_decode,
        pydicom.uid.JPEG2000Lossless: imagecodecs.jpeg2k_decode,
    }[header.file_meta.TransferSyntaxUID]
    return codec(get_frame(header.PixelData, 0, number_of_frames=1))[0, 0]


if __name__ == "__main__":
    name, source, output, size = sys.argv[1:]
    step = delayed({"usual": usual, "decode": decode}[name])
    np.save(output, Parallel(-1)(step(path, int(size)) for path in sorted(Path(source).iterdir())))
