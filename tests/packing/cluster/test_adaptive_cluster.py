import pytest

from tests.drawing import number_in
from tests.helpers import packed

distributed = pytest.importorskip("distributed")


def test_a_cluster_with_no_workers_starts_one_for_the_job(dataset):
    loopback = dict.fromkeys(["dashboard_address", "worker_dashboard_address"], "127.0.0.1:0")
    with distributed.LocalCluster(
        n_workers=0, processes=False, protocol="tcp", host="127.0.0.1", **loopback
    ) as cluster:
        cluster.adapt(minimum=0, maximum=1, interval="100ms")
        address = cluster.scheduler_address
        store = packed("images", "s.tfrec", scheduler=address, **dataset.options)
    assert list(map(number_in, store)) == dataset.numbers
