"""The disk cache: hits, eviction, corruption and concurrent access."""

import sqlite3
import time

import pytest
import safetensors.torch
import torch
from helpers import read_outcomes, read_predictions, write_image

from tta_bench import UsageError, leaderboard
from tta_bench.model import cache
from tta_bench.model.cache import CacheEntry, EmbeddingCache, get_cache_path
from tta_bench.model.optimized.image_encoders import ViTEncoder
from tta_bench.model.optimized.text_encoder import PackedTextEncoder


def create_entry(view_key):
    return CacheEntry(view_key.encode().ljust(2048), 0.5)


def read_stream(name, view_count, key_prefix=None):
    """Read a stream through the cache, as a run does. Return one bool per view: True for a cache hit."""
    connection, hits = EmbeddingCache("encoder", name, name), []
    for start in range(0, view_count, 50):
        keys = [f"{key_prefix or name}/{index}" for index in range(start, start + 50)]
        entries = connection.get(keys)
        assert all(hit in (None, create_entry(key)) for key, hit in zip(keys, entries, strict=True))
        connection.put({key: create_entry(key) for key, hit in zip(keys, entries, strict=True) if not hit})
        hits += map(bool, entries)
    connection.close()
    return hits


def test_runs_of_one_command_encode_class_list_once_and_report_its_time(run, tmp_path, monkeypatch):
    run(["zeroshot", "tda"], seeds=[0, 1], cache=False, out=tmp_path / "uncached")
    calls, encode = [], PackedTextEncoder.encode

    def encode_slowly(*arguments):
        calls.append(arguments)
        time.sleep(0.05)
        return encode(*arguments)

    monkeypatch.setattr(PackedTextEncoder, "encode", encode_slowly)
    _, *later_results = run(["zeroshot", "tda"], seeds=[0, 1], out=tmp_path / "cached")
    assert len(calls) == 1
    assert min(result.reused_seconds for result in later_results) >= 0.05
    assert read_outcomes(tmp_path / "cached") == read_outcomes(tmp_path / "uncached")


def test_cached_run_encodes_no_images_and_reports_original_encoding_time(run, tmp_path, monkeypatch):
    (uncached_result,) = run("ctpt:views=4", cache=False, out=tmp_path / "uncached")
    assert not get_cache_path().exists()
    run("tpt:views=4")
    monkeypatch.setattr(ViTEncoder, "encode", lambda *arguments: pytest.fail("A view was encoded again"))
    (cached_result,), (zeroshot_result,) = run("ctpt:views=4", out=tmp_path / "cached"), run("zeroshot", seeds=5)
    assert read_predictions(tmp_path / "cached", cached_result) == read_predictions(
        tmp_path / "uncached", uncached_result
    )
    assert cached_result.queries == uncached_result.queries
    assert cached_result.reused_seconds == pytest.approx(sum(usage.seconds for usage in cache.get_cache_usage()))
    assert 0 < zeroshot_result.reused_seconds < cached_result.reused_seconds
    assert f",{round((cached_result.seconds + cached_result.reused_seconds) / 9, 4)}," in leaderboard(
        cached_result, format="csv"
    )


def test_cache_misses_after_change_of_weights_precision_threads_or_pixels(run, tiny_vit, dataset_directory, tmp_path):
    weights = safetensors.torch.load_file(tiny_vit)
    safetensors.torch.save_file(
        weights | {"visual.proj": -weights["visual.proj"]}, other_path := tmp_path / "b.safetensors"
    )
    for change in [{}, {"precision": "bf16"}, {"backbone": other_path}]:
        assert run("zeroshot", **change)[0].reused_seconds == 0
    thread_count = torch.get_num_threads()
    try:
        torch.set_num_threads(thread_count + 1)
        assert run("zeroshot")[0].reused_seconds == 0
    finally:
        torch.set_num_threads(thread_count)
    for index, path in enumerate(dataset_directory.rglob("*.png")):
        write_image(path, 50 + index)
    assert run("zeroshot")[0].reused_seconds == 0


@pytest.fixture
def two_megabyte_limit(monkeypatch):
    monkeypatch.setenv("TTA_BENCH_CACHE_GB", "0.002")
    monkeypatch.setattr(cache, "MAX_PENDING_COUNT", 100)


def test_stream_larger_than_cache_keeps_first_entries(two_megabyte_limit):
    assert not any(read_stream("long", 3000))
    for _ in range(2):
        hits = read_stream("long", 3000)
        assert all(hits[:750])
        assert get_cache_path().stat().st_size <= 2e6


def test_least_recently_used_stream_is_evicted(two_megabyte_limit):
    for name in ("a", "b", "a", "c"):
        read_stream(name, 300)
    assert get_cache_path().stat().st_size <= 2e6
    assert all(read_stream("a", 300) + read_stream("c", 300))
    assert sum(read_stream("b", 300)) < 200


def test_stream_does_not_evict_entries_it_has_read(two_megabyte_limit):
    read_stream("seed 0", 400, key_prefix="shared")
    read_stream("seed 1", 400, key_prefix="shared")
    read_stream("seed 1", 3000)
    assert all(read_stream("seed 1", 400, key_prefix="shared"))


def test_concurrent_processes_keep_database_intact(start_process, two_megabyte_limit):
    workers = [start_process(read_stream, f"stream {index % 2}", 1500) for index in range(4)]
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0] * 4
    assert sqlite3.connect(get_cache_path()).execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    assert 600 < sum(usage.view_count for usage in cache.get_cache_usage()) < 2e6 / 2048


def test_corrupt_entry_is_recomputed():
    read_stream("a", 50)
    get_cache_path().write_bytes(get_cache_path().read_bytes().replace(b"a/7 ", b"a/8 "))
    assert [index for index, hit in enumerate(read_stream("a", 50)) if not hit] == [7]
    assert all(read_stream("a", 50))


def test_cache_commands_work_and_unusable_cache_does_not_fail_run(cli, run, tmp_path, caplog, monkeypatch):
    (first_result,) = run("zeroshot")
    _, stdout, _ = cli("cache", "info")
    assert "animals, tiny-vit.safetensors, fp32 9 " in " ".join(stdout.split())
    write_image(generated_path := tmp_path / "cache" / "generated" / "0.jpg", 0)
    status, _, _ = cli("cache", "clear")
    assert status == 0
    assert (cache.get_cache_usage(), generated_path.exists()) == ([], True)

    get_cache_path().write_text("not a database, though it is long enough to have the header of one" * 9)
    assert run("zeroshot")[0].ece == first_result.ece
    assert "Continuing without the cache" in caplog.text
    status, _, _ = cli("cache", "info")
    assert status == 2
    status, _, _ = cli("cache", "clear", "--generated")
    assert status == 0
    assert not generated_path.exists()
    assert [run("zeroshot")[0].reused_seconds > 0 for _ in range(2)] == [False, True]

    monkeypatch.setenv("TTA_BENCH_CACHE", str(get_cache_path()))
    assert run("zeroshot")[0].ece == first_result.ece
    monkeypatch.setenv("TTA_BENCH_CACHE_GB", "lots")
    with pytest.raises(UsageError, match="number of gigabytes"):
        run("zeroshot")
