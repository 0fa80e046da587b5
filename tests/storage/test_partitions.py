from unittest import mock

import duckdb
import polars as pl
import pytest

from driftbench_assets.engine.tables import declared_tables
from driftbench_assets.errors import InputError
from driftbench_assets.experiments import BUILT_IN
from driftbench_assets.storage import partitions
from driftbench_assets.storage.common_tables import STUDY_FACTS
from driftbench_assets.storage.database import query
from driftbench_assets.storage.partitions import PartitionStore, Receipt, encode
from driftbench_assets.storage.publishing import SNAPSHOTS_KEPT, TableToPublish, publish


def write(store, value, key="../../a*[b]'"):
    file, content = encode(STUDY_FACTS, pl.DataFrame({"value": [value], "fact": ["f"]}))
    receipt = Receipt(asset="facts", key=key, settings={}, upstream={}, files={STUDY_FACTS.name: file})
    store.write(receipt, {store.path(receipt, STUDY_FACTS.name): content})
    return receipt


@pytest.fixture
def store(tmp_path):
    return PartitionStore(tmp_path / "ware*[house]'s=1")


def test_columns_are_matched_by_name_and_keys_must_be_unique(store):
    assert store.read(write(store, "v"), STUDY_FACTS.name).rows() == [("f", "v")]
    with pytest.raises(ValueError, match="twice"):
        encode(STUDY_FACTS, pl.DataFrame({"fact": ["f", "f"], "value": ["1", "2"]}))
    with pytest.raises(ValueError, match="undeclared"):
        encode(STUDY_FACTS, pl.DataFrame({"fact": ["f"], "worth": ["1"]}))


def test_a_write_that_dies_before_its_receipt_leaves_the_old_partition(store):
    old, real = write(store, "old"), partitions.write_atomically

    def die_at_the_receipt(path, content):
        if path.name == "receipt.json":
            raise OSError
        real(path, content)

    with mock.patch.object(partitions, "write_atomically", die_at_the_receipt), pytest.raises(OSError):
        write(store, "new")
    assert store.read(store.receipt(old.asset, old.key), STUDY_FACTS.name)["value"].to_list() == ["old"]


def publish_facts(store, value):
    path = store.path(write(store, value), STUDY_FACTS.name)
    others = [
        TableToPublish(table, "empty", list)
        for table in declared_tables(BUILT_IN).values()
        if table is not STUDY_FACTS
    ]
    publish(store.warehouse, [*others, TableToPublish(STUDY_FACTS, value, lambda: [path])])


def test_a_reader_keeps_its_snapshot_and_the_next_one_sees_the_new_rows(store):
    publish_facts(store, "0")
    database = store.warehouse / "driftbench.duckdb"
    with duckdb.connect(database, read_only=True) as held:
        for value in "1234":
            publish_facts(store, value)
        assert held.execute("SELECT value FROM study_facts").fetchall() == [("0",)]
        with duckdb.connect(database, read_only=True) as fresh:
            assert fresh.execute("SELECT value FROM study_facts").fetchall() == [("4",)]
    assert len(list((store.warehouse / "snapshots").iterdir())) == SNAPSHOTS_KEPT


def test_data_from_a_newer_release_is_refused(store):
    receipt = write(store, "v")
    publish_facts(store, "v")
    store.write(receipt.model_copy(update={"format": 99}), {})
    with pytest.raises(InputError, match="newer"):
        store.receipt(receipt.asset, receipt.key)
    snapshot = (store.warehouse / "driftbench.duckdb").resolve()
    snapshot.chmod(0o644)
    with duckdb.connect(snapshot) as database:
        database.execute("UPDATE meta.format SET version = 99")
    with pytest.raises(InputError, match="newer"):
        query(store.warehouse, "SELECT 1")
