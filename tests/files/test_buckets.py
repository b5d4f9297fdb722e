"""Against SeaweedFS, a real S3 server."""

import json
import os
import shutil
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
import s3fs

import pipeprep
from tests.conftest import ROOT
from tests.containers import writing
from tests.drawing import draw_dataset, number_in, put
from tests.fields.test_mask_layouts import assert_true
from tests.fields.test_mask_patterns import PLANES, parts
from tests.helpers import PIPEPREP, bytes_of, cli, damage_row, packed
from tests.servers import free_ports, has_journalled, start, stop, wait_until

WEED = shutil.which("weed", path=f"{ROOT / '.tools/seaweedfs/bin'}{os.pathsep}{os.environ['PATH']}")
SECRET = "not-a-real-secret"
pytestmark = pytest.mark.skipif(
    not WEED, reason="SeaweedFS (weed) is not installed; .ci/run installs it"
)


class Server:
    def __init__(self, folder):
        self.folder = folder
        self.ports = dict(
            zip(["master", "volume", "filer", "s3"], np.reshape(free_ports(8), (4, 2)), strict=True)
        )
        self.url = f"http://127.0.0.1:{self.ports['s3'][0]}"
        identity = {
            "name": "t",
            "credentials": [{"accessKey": "key", "secretKey": SECRET}],
            "actions": ["Admin"],
        }
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        self.files = s3fs.S3FileSystem(
            key="key", secret=SECRET, endpoint_url=self.url, use_listings_cache=False
        )

    def start(self):
        command = [
            WEED,
            "server",
            "-s3",
            "-ip=127.0.0.1",
            "-ip.bind=127.0.0.1",
            "-dir=.",
            "-s3.config=s3.json",
        ]
        command += [
            "-master.volumeSizeLimitMB=64",
            "-volume.max=40",
            "-master.telemetry=false",
            "-s3.port.iceberg=0",
        ]
        for name, (http, grpc) in self.ports.items():
            command += [f"-{name}.port={http}", f"-{name}.port.grpc={grpc}"]
        self.process = start(command, cwd=self.folder)

    def upload(self, local, remote):
        """Writes fail for a while after the server starts, even once some have passed."""

        def uploaded():
            assert self.process.poll() is None
            try:
                self.files.makedirs("data", exist_ok=True)
                for file in [local] if local.is_file() else filter(Path.is_file, local.rglob("*")):
                    self.files.pipe(
                        (remote / file.relative_to(local)).as_posix(), file.read_bytes()
                    )
            except Exception:
                return False
            return True

        wait_until(uploaded)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("seaweed"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", server.url)
        patch.setenv("AWS_ACCESS_KEY_ID", "key")
        patch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        server.start()
        try:
            yield server
        finally:
            stop(server.process)


@pytest.fixture(scope="module")
def uploaded(server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("uploaded")
    dataset = draw_dataset(folder, 900)
    server.upload(folder, Path("data/set"))
    return dataset


def test_a_store_from_s3_survives_an_outage_and_equals_the_local_one(server, uploaded):
    pipeprep.pack(uploaded.images, "local.h5", **uploaded.options)
    arguments = [
        "pack",
        "s3://data/set/images",
        "s.h5",
        "--size",
        16,
        "--labels",
        "s3://data/set/labels.csv",
    ]
    job = start([*PIPEPREP, *arguments], stderr=subprocess.PIPE)
    wait_until(lambda: has_journalled(Path()))
    stop(server.process)
    time.sleep(1)
    assert job.poll() is None
    server.start()
    assert job.wait(180) == 0, job.stderr.read()
    assert bytes_of("s.h5") == bytes_of("local.h5")
    assert "up to date" in cli(*arguments).stdout


def test_a_store_at_a_url_is_fetched_once_and_checked(server, dataset, path):
    local = packed(dataset.images, path, **dataset.options)
    server.upload(path, "data/good" / path)
    first = pipeprep.open(f"s3://data/good/{path}")
    assert np.array_equal(first[:], local[:])
    fetched = first.path.stat()
    assert pipeprep.open(f"s3://data/good/{path}").path.stat().st_ino == fetched.st_ino
    damage_row(path, 3)
    server.upload(path, "data/bad" / path)
    with pytest.raises(pipeprep.StoreError, match=dataset.ids[3]):
        pipeprep.open(f"s3://data/bad/{path}")


def test_credentials_stay_out_of_messages(server, uploaded):
    refused = cli(
        "pack",
        "s3://data/set/images",
        "s.h5",
        env=os.environ | {"AWS_SECRET_ACCESS_KEY": "wrong-secret"},
    )
    assert (
        refused.returncode == 1
        and "credentials" in refused.stderr
        and "wrong-secret" not in refused.stderr
    )
    in_url = cli("pack", f"s3://key:{SECRET}@data/set/images", "s.h5", "--json")
    assert in_url.returncode == 2 and SECRET not in in_url.stdout + in_url.stderr
    signed = cli(
        "pack",
        uploaded.images,
        "s.h5",
        "--labels",
        f"{server.url}/data/none.csv?Signature={SECRET}",
    )
    assert signed.returncode and SECRET not in signed.stderr


@pytest.mark.parametrize("cache", ["", "simplecache::"])
def test_what_changes_in_a_bucket_is_read_again(server, path, cache):
    remote = Path("data/changing", f"{path.suffix[1:]}{len(cache)}")
    url = f"{cache}s3://{remote}"
    for number in (1, 2):
        put("set/in/a.bmp", number)
        put("set/labels.csv", f"id,label\na,{number}.5\n")
        pipeprep.pack("set/in", "set" / path, encoding="raw", overwrite=True, quiet=True)
        server.upload(Path("set"), remote)
        assert number_in(pipeprep.open(f"{url}/{path}")[0]) == number
        store = packed(f"{url}/in", labels=f"{url}/labels.csv", overwrite=True)
        assert (number_in(store[0]), store.targets[0]) == (number, number + 0.5)


def test_a_refused_store_is_not_called_missing(server, uploaded, path):
    assert "does not exist" in cli("info", f"s3://data/none/{path}").stderr
    wrong = os.environ | {"AWS_SECRET_ACCESS_KEY": "wrong-secret"}
    refused = cli("info", f"s3://data/none/{path}", env=wrong)
    assert "cannot read" in refused.stderr and "does not exist" not in refused.stderr


def test_a_mask_pattern_pairs_the_files_of_a_bucket(server):
    parts()
    for folder in ("in", "gt"):
        server.upload(Path(folder), Path("data/parts") / folder)
    source = "s3://data/parts/in"
    assert_true(packed(source, **PLANES | {"masks": "s3://data/parts/gt"}), 3)
    assert pipeprep.verify("s.h5", source=source).ok


def test_containers_are_read_in_pieces(server):
    images = writing.drawn()
    for writer in (writing.parquet_folder, writing.shards, writing.hdf5_chunks):
        source = writer(images)
        server.upload(Path(source), Path("data/inside", source))
        url = f"s3://data/inside/{source}"
        assert np.array_equal(packed(url, overwrite=True)[:], list(images.values()))
        assert pipeprep.pack(url, "s.h5", quiet=True).outputs[0].status == "up to date"
