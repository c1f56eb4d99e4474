import pytest

from tests.support.captures import make_capture
from tests.support.commands import update
from tests.support.servers import MinioServer
from wildworld_assets.llm import Reply, open_cache, read_cache
from wildworld_assets.storage import LocalStore, open_store


def put(cache, *keys):
    for key in keys:
        cache.put("model", key, Reply(key, 1, 2, 3))


def held(store):
    cache = read_cache(store, "scope")
    return "".join(reply.text for key in "abcdef" if (reply := cache.get("model", key)))


def test_each_reply_is_stored_at_once_and_all_end_up_in_one_file(out):
    store = LocalStore(out)
    with open_cache(store, "scope") as cache:
        put(cache, *"abc")
        assert held(store) == "abc"
    assert (held(store), len(store.files("model_cache"))) == ("abc", 1)


def test_workers_that_merge_side_by_side_lose_nothing(out):
    store = LocalStore(out)
    first = read_cache(store, "scope")
    put(first, *"ab")
    second = read_cache(store, "scope")
    put(second, *"cd")
    put(first, "e")
    second.merge()
    first.merge()
    assert held(store) == "abcde"


def test_a_merge_between_listing_and_reading_loses_nothing(out):
    writer = read_cache(LocalStore(out), "scope")
    put(writer, *"ab")

    class Overtaken(LocalStore):
        def files(self, folder):
            listing = super().files(folder)
            writer.merge()
            return listing

    assert held(Overtaken(out)) == "ab"


def test_a_damaged_file_costs_only_its_own_replies(out):
    store = LocalStore(out)
    put(read_cache(store, "scope"), "a")
    store.write("model_cache/scope/torn.json", b'{"format": 1, "repl')
    assert held(store) == "a"


@pytest.mark.servers
def test_captures_and_the_cache_may_be_in_a_bucket(captioner, captures, tmp_path, monkeypatch):
    make_capture(captures / "s")
    with MinioServer(tmp_path) as minio:
        for name, value in minio.environment.items():
            monkeypatch.setenv(name, value)
        minio.upload(captures, bucket := minio.new_bucket(), "captures/")
        locations = f"s3://{bucket}/captures", f"s3://{bucket}/out"
        update(*locations)
        (store := open_store(locations[1])).delete("segment_captions/s.parquet")
        again = update(*locations)["s"]
        assert (again.status, again.warnings, again.computed[0]) == ("ok", [], "segment_captions")
        assert (len(captioner.calls), len(store.files("model_cache"))) == (4, 1)
