"""The store interface, on a local directory and on a real S3 server."""

import errno
import os
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from botocore.config import Config

from bayesmill import InputError, TooLarge
from bayesmill.store.base import ObjectNotFound, StoreError, StoreUnavailable
from bayesmill.store.open import open_address_writer, open_store, read_address
from bayesmill.store.s3 import S3Store
from support.programs import free_port


@pytest.fixture(params=["disk", pytest.param("s3", marks=pytest.mark.outside)])
def store(request, tmp_path):
    return open_store(tmp_path / "store" if request.param == "disk" else request.getfixturevalue("s3_location"))


def test_objects_are_written_listed_read_and_deleted(store):
    for key in ("a/b/1", "a/b/2", "a/bc", "é x=1"):
        store.write_object(key, key.encode())
    assert (store.list_keys("a/b/"), store.list_keys("a/b"), store.list_keys("none/")) == (
        ["a/b/1", "a/b/2"],
        ["a/b/1", "a/b/2", "a/bc"],
        [],
    )
    assert (store.read_object("é x=1").decode(), store.has_object("a/bc"), store.has_object("a/b")) == (
        "é x=1",
        True,
        False,
    )
    store.delete_object("a/bc")
    store.delete_object("a/bc")
    with pytest.raises(ObjectNotFound):
        store.read_object("a/bc")


def test_a_reader_never_sees_a_partial_file(store):
    store.write_object("tables/t", b"old")
    with pytest.raises(ZeroDivisionError), store.open_writer("tables/t") as file:
        file.write(b"half")
        file.flush()
        assert (store.list_keys(), store.read_object("tables/t")) == (["tables/t"], b"old")
        raise ZeroDivisionError
    assert store.read_object("tables/t") == b"old"


@pytest.mark.parametrize("size", [0, 10, 9_000_000])
def test_a_streamed_file_reads_back_whole_or_in_parts(store, size):
    data = random.Random(0).randbytes(size)
    with store.open_writer("file") as file:
        file.write(data)
        file.close()
    with store.open_reader("file") as file:
        for start in (0, size // 2, max(0, size - 2**20 - 3), max(0, size - 5)):
            file.seek(start)
            assert file.read(100) == data[start : start + 100]
    assert read_address(store.get_address("file"), size) == data
    with pytest.raises(TooLarge):
        read_address(store.get_address("file"), size - 1)


def test_a_large_file_on_s3_is_read_by_lines_in_a_few_requests(monkeypatch):
    lines = [b"%d " % number * number + b"\n" for number in range(1300)]
    data, ranges = b"".join(lines), []

    def get_object(store, key, Range, **conditions):
        ranges.append(Range)
        assert len(ranges) <= 5
        first, last = Range.removeprefix("bytes=").split("-")
        part = data[int(first) : int(last) + 1] if first else data[-int(last) :]
        return part, {"ContentRange": f"bytes 0-0/{len(data)}", "ETag": "tag"}

    monkeypatch.setattr(S3Store, "_get_object", get_object)
    with S3Store("s3://bucket", {}).open_reader("file") as file:
        assert list(file) == lines
    assert len(data) > 3 * 2**20


def test_concurrent_writers_create_once_and_lose_no_update(store):
    def update_and_create(number):
        store.update_object("set", lambda old: bytes({*(old or b""), number}))
        return store.create_object("once", bytes([number]))

    with ThreadPoolExecutor(8) as pool:
        was_created = list(pool.map(update_and_create, range(24)))
    assert (sum(was_created), store.read_object("once")) == (1, bytes([was_created.index(True)]))
    assert sorted(store.read_object("set")) == list(range(24))


def test_listings_paginate_beyond_a_thousand_keys(store):
    keys = [f"many/{number:04}" for number in range(1010)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda key: store.write_object(key, b""), keys))
    assert store.list_keys("many/") == keys


def test_an_interrupted_move_can_be_resumed(store):
    for key in ("work/a", "work/deep/b"):
        store.write_object(key, b"1")
    store.move_prefix("work", "out/run")
    store.write_object("work/c", b"1")
    for _ in range(2):
        store.move_prefix("work", "out/run")
    assert store.list_keys() == ["out/run/a", "out/run/c", "out/run/deep/b"]


@pytest.mark.parametrize("key", ["../x", "/x", "a/../../x", "a\\..\\x", "a//b", "a\0"])
def test_a_key_cannot_escape_the_store(store, key):
    with pytest.raises(InputError):
        store.write_object(key, b"")


def test_a_full_disk_raises_and_preserves_the_old_file(tmp_path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with open_address_writer(tmp_path / "file") as file:
        file.write(b"old")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(StoreError, match="Free some space"), open_address_writer(tmp_path / "file") as file:
        file.write(b"new")
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("file", b"old")]


@pytest.mark.parametrize("location", ["gs://bucket/x", "s3:/bucket/x", "s3://", "S3://bucket"])
def test_a_mistyped_address_is_not_treated_as_a_directory(location):
    with pytest.raises(InputError, match="s3://bucket/prefix"):
        open_store(location)


def test_an_unreachable_server_raises_a_retryable_error():
    settings = {"endpoint_url": f"http://127.0.0.1:{free_port()}", "config": Config(retries={"total_max_attempts": 1})}
    with pytest.raises(StoreUnavailable, match="is unreachable") as caught:
        S3Store("s3://bucket", settings).write_object("key", b"")
    assert caught.value.retryable


@pytest.mark.outside
def test_a_missing_bucket_and_a_wrong_key_raise_descriptive_errors(s3_location, monkeypatch):
    with pytest.raises(StoreError, match="bucket 'absent' does not exist"):
        open_store("s3://absent/x").has_object("key")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong-canary")
    with pytest.raises(StoreError, match="access denied") as caught, open_store(s3_location).open_writer("key") as file:
        file.write(b"1")
    assert "canary" not in str(caught.value)
    assert not caught.value.retryable
