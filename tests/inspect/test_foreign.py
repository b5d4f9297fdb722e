import gzip
from pathlib import Path

import pytest
import tensorflow as tf

import pipeprep
from tests.drawing import encoded, photo
from tests.helpers import flip

JPEG = encoded(photo())


def write(name, images, options=None):
    with tf.io.TFRecordWriter(name, options) as writer:
        for image in images:
            feature = {"image": tf.train.Feature(bytes_list=tf.train.BytesList(value=[image]))}
            writer.write(
                tf.train.Example(features=tf.train.Features(feature=feature)).SerializeToString()
            )
    return name


@pytest.mark.parametrize("options", [None, "GZIP"])
def test_sound_records_pass_with_a_note_of_what_was_not_checked(options):
    report = pipeprep.verify(write("train00-2.tfrec", [JPEG, JPEG], options))
    assert report.ok and report.stores[0].images == 2 and "Could not check" in str(report)


def test_faults_in_other_tools_records():
    assert "holds 1 records, not 2" in str(pipeprep.verify(write("a00-2.tfrec", [JPEG])))
    assert "record 2  the file ends early" in str(
        pipeprep.verify(write("b.tfrec", [JPEG, JPEG[:900]]))
    )
    flip(write("c.tfrec", [JPEG]), 500)
    assert "checksum" in str(pipeprep.verify("c.tfrec"))
    Path("d.tfrec").write_bytes(Path("a00-2.tfrec").read_bytes()[:-9])
    assert "cut short" in str(pipeprep.verify("d.tfrec"))


def test_the_cassava_competitions_shard(real):
    assert pipeprep.verify(real / "tfrecords", real / "tfrecords/ld_test00-1.tfrec").ok


@pytest.mark.parametrize("options", [None, "GZIP", "ZLIB"])
def test_records_are_told_by_content(options):
    Path("set").mkdir()
    names = ["set/test.record", "set/train-00000-of-00001", "set/part.bin", "set/a.tfrecord"]
    for name in names:
        report = pipeprep.verify(write(name, [JPEG] * 30, options))
        assert report.ok and report.stores[0].images == 30
    Path("set/a.tfrecord.idx").write_text("0 100\n")
    Path("set/dataset_info.json").write_text("{}")
    report = pipeprep.verify("set")
    assert report.ok and report.stores[0].images == 120
    Path("set/part.bin").write_bytes(Path("set/part.bin").read_bytes()[:-2])
    Path("set/test.record").write_bytes(bytes(100))
    report = pipeprep.verify("set")
    assert not report.ok and "part.bin" in str(report) and "test.record" in str(report)


def test_another_file_is_not_taken_for_records():
    Path("notes.gz").write_bytes(gzip.compress(b"not records, though long enough"))
    report = pipeprep.verify("notes.gz")
    assert not report.ok and "neither" in str(report)
