"""DICOM files with known numbers."""

import io

import imagecodecs
import numpy as np
from pydicom import Dataset, dcmwrite, uid
from pydicom.dataset import FileMetaDataset
from pydicom.encaps import encapsulate

PATIENT = "Zebedee^Quux"
CODECS = {
    uid.JPEGLosslessSV1: lambda values: imagecodecs.jpeg8_encode(
        values, lossless=True, bitspersample=16
    ),
    uid.JPEG2000Lossless: lambda values: imagecodecs.jpeg2k_encode(values, codecformat="j2k"),
    uid.HTJ2KLossless: lambda values: imagecodecs.htj2k_encode(values, reversible=True),
    uid.JPEGLSLossless: imagecodecs.jpegls_encode,
}
SYNTAXES = [
    uid.ExplicitVRLittleEndian,
    uid.ImplicitVRLittleEndian,
    uid.DeflatedExplicitVRLittleEndian,
    uid.RLELossless,
    *CODECS,
]


def ramp(low=-1000, high=1500, shape=(48, 64), dtype="int16"):
    return np.linspace(low, high, np.prod(shape)).reshape(shape).round().astype(dtype)


def item(**tags):
    dataset = Dataset()
    dataset.update(tags)
    return [dataset]


def dicom(values, syntax=uid.ExplicitVRLittleEndian, coded=None, **tags):
    (header,) = item(PatientName=PATIENT, SOPClassUID=uid.CTImageStorage, SOPInstanceUID="1.2.3")
    header.file_meta = FileMetaDataset()
    kind = "RGB" if values.shape[2:] == (3,) else "MONOCHROME2"
    header.set_pixel_data(values, kind, 8 * values.itemsize, generate_instance_uid=False)
    if syntax == uid.RLELossless:
        header.compress(syntax, generate_instance_uid=False)
    elif syntax.is_encapsulated:
        is_jpeg_2000 = syntax in uid.JPEG2000TransferSyntaxes
        given = values if is_jpeg_2000 else values.view(f"u{values.itemsize}")
        header.PixelData = encapsulate([coded or bytes(CODECS[syntax](given))])
        header["PixelData"].VR = "OB"
    header.file_meta.TransferSyntaxUID = syntax
    header.update(tags)
    dcmwrite(buffer := io.BytesIO(), header, enforce_file_format=True)
    return buffer.getvalue()


def windowed(values, center, width):
    """The standard's LINEAR function, on 0-255."""
    return ((values - (center - 0.5)) / (width - 1) + 0.5).clip(0, 1) * 255
