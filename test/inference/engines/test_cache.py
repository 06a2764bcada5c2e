import pytest
from support.tiny_policy import create_spec

from aloha_act.inference.engines import cache
from aloha_act.inference.engines.cache import get_or_create
from aloha_act.policies import act

SPEC = create_spec().model_copy(update={"weights_sha256": "a"})


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("ALOHA_ACT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_an_entry_serves_only_its_weights_and_key():
    get_or_create(SPEC, 1, lambda: b"first")
    assert get_or_create(SPEC, 1, lambda: b"new") == b"first"
    assert get_or_create(SPEC, 2, lambda: b"new") == b"new"
    assert (
        get_or_create(SPEC.model_copy(update={"weights_sha256": "b"}), 1, lambda: b"new") == b"new"
    )


def test_a_corrupt_entry_is_recreated(cache_directory):
    get_or_create(SPEC, 1, lambda: b"first")
    (entry,) = cache_directory.iterdir()
    entry.write_bytes(entry.read_bytes()[:-1])
    assert get_or_create(SPEC, 1, lambda: b"second") == b"second"
    assert get_or_create(SPEC, 1, lambda: b"third") == b"second"


def test_an_unwritable_cache_is_skipped(cache_directory, caplog):
    cache_directory.touch()
    assert get_or_create(SPEC, 1, lambda: b"made") == b"made"
    assert "Cannot cache" in caplog.text


def test_eviction_deletes_only_cache_entries(cache_directory, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 2500)
    cache_directory.mkdir()
    (cache_directory / "notes").touch()
    for key in range(4):
        get_or_create(SPEC, key, lambda: bytes(1000))
    assert sorted(path.suffix for path in cache_directory.iterdir()) == [
        "",
        ".compiled",
        ".compiled",
    ]


def test_a_change_to_the_model_source_invalidates_an_entry(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_hash_source_code", cache._hash_source_code.__wrapped__)
    monkeypatch.setattr(act, "__file__", str(source := tmp_path / "model.py"))
    source.write_text("WIDTH = 1")
    get_or_create(SPEC, 1, lambda: b"first")
    assert get_or_create(SPEC, 1, lambda: b"new") == b"first"
    source.write_text("WIDTH = 2")
    assert get_or_create(SPEC, 1, lambda: b"new") == b"new"
