"""Which existing files `leaderboard` and `plot` replace, and what `write_files` preserves."""

import os
import re
import shutil
import stat
from pathlib import Path

import matplotlib
import pytest
from matplotlib.figure import Figure
from stored_results import store_result

from tta_bench import UsageError, leaderboard, plot
from tta_bench.files import get_cache_root, write_files

SUFFIXES = [".txt", ".md", ".csv", ".json", ".tex", ".html"]
USER_FILES = {
    ".txt": "Notes\nMethod  Accuracy\n",
    ".md": "### Results\n\n| Method | Accuracy |\n| :-- | --: |\n| mine | 80 |\n",
    ".csv": "dataset,model,n\ncats,ViT,3\n",
    ".json": '{"format_version": 1, "entries": []}',
    ".tex": "\\begin{table*}[tp]\n\\end{table*}\n",
    ".html": "<!doctype html>\n<html></html>\n",
}
posix_only = pytest.mark.skipif(os.name != "posix", reason="Needs symbolic links, modes and /dev/stdout.")


@pytest.fixture
def results(tmp_path):
    directory = tmp_path / "results"
    store_result(directory, "zeroshot", correct=20)
    online_fields = {"protocol": "online", "batch_size": 60, "label_picked_accuracy": 80}
    store_result(directory, "a_b | 5% é", correct=40, batch_label_picked_accuracy=[80], **online_fields)
    return directory


def remove_checksum_and_cached_digest(path):
    shutil.rmtree(get_cache_root())
    path.write_bytes(re.sub(rb"(\n\[//.*|%.*|<!--.*)tta-bench checksum.*\n", b"", path.read_bytes()))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_user_file_is_replaced_only_with_force(cli, results, tmp_path, suffix):
    path, other_path = tmp_path / f"mine{suffix}", tmp_path / "new.md"
    path.write_text(USER_FILES[suffix])
    exit_code, _, stderr = cli("leaderboard", "--output", other_path, "--output", path)
    assert (exit_code, "--force" in stderr, path.read_text(), other_path.exists()) == (
        2,
        True,
        USER_FILES[suffix],
        False,
    )
    assert cli("leaderboard", "--output", path, "--force").exit_code == 0
    assert "zeroshot" in path.read_text("utf-8")


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("state", ["unchanged", "no checksum", "crlf", "empty"])
def test_unedited_output_is_replaced_without_force(results, tmp_path, suffix, state):
    path = tmp_path / f"table{suffix}"
    leaderboard(results, output=path, reported=suffix != ".csv")
    if state == "no checksum":
        remove_checksum_and_cached_digest(path)
    elif state != "unchanged":
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n") if state == "crlf" else b"")
    store_result(results, "newcomer", correct=50)
    leaderboard(results, output=path)
    assert "newcomer" in path.read_text("utf-8")


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_edited_output_file_is_replaced_only_with_force(results, tmp_path, suffix):
    path = tmp_path / "paper" / f"table{suffix}"
    edited_text = leaderboard(results, output=path).replace("33.33", "43.33")
    path.write_text(edited_text, "utf-8")
    with pytest.raises(UsageError, match="edited after"):
        leaderboard(results, output=path.parent / ".." / "paper" / path.name)
    assert (path.read_text("utf-8"), list(path.parent.iterdir())) == (edited_text, [path])
    leaderboard(results, output=path, force=True)
    assert leaderboard(results, output=path) != edited_text


@pytest.mark.parametrize("suffix", [".md", ".tex", ".html"])
def test_checksum_detects_an_edit_when_no_digest_is_cached(results, tmp_path, suffix):
    path = tmp_path / f"table{suffix}"
    path.write_text(leaderboard(results, output=path).replace("zeroshot", "CLIP"), "utf-8")
    shutil.rmtree(get_cache_root())
    with pytest.raises(UsageError, match="edited after"):
        leaderboard(results, output=path)


def test_valid_checksum_overrides_an_outdated_cached_digest(results, tmp_path):
    leaderboard(results, output=(path := tmp_path / "table.md"))
    path.write_text(leaderboard(results, format="markdown", methods="zeroshot"), "utf-8")  # As after `git pull`.
    assert leaderboard(results, output=path) == path.read_text("utf-8")


def test_unwritable_cache_does_not_fail_the_command(results, tmp_path):
    get_cache_root().write_text("A file where the cache directory would be.")
    leaderboard(results, output=(path := tmp_path / "table.csv"))
    store_result(results, "newcomer", correct=50)
    leaderboard(results, output=path)
    assert "newcomer" in path.read_text("utf-8")


@pytest.mark.parametrize("suffix", SUFFIXES[1:])
def test_text_appended_to_an_output_with_no_checksum_is_kept(results, tmp_path, suffix):
    path = tmp_path / f"table{suffix}"
    leaderboard(results, output=path)
    remove_checksum_and_cached_digest(path)
    path.write_bytes(path.read_bytes() + b"My conclusions.\n")
    with pytest.raises(UsageError, match="Not replacing"):
        leaderboard(results, output=path)


@pytest.mark.parametrize("format", ["png", "pdf", "svg"])
@pytest.mark.parametrize("has_cached_digest", [True, False])
def test_plot_replaces_its_own_files_and_not_a_users_figure(cli, results, tmp_path, format, has_cached_digest):
    settings = {"output": tmp_path / "plots", "format": format, "kinds": "gains"}
    (path,) = plot(results, **settings)
    if not has_cached_digest:
        remove_checksum_and_cached_digest(path)
    plot(results, **settings)
    figure = Figure()
    axes = figure.add_subplot(title="Mine", ylabel="Accuracy (%)")
    # If the output's digest is cached, even a figure with tta-bench's grid style is not replaced.
    axes.grid(alpha=0.25 if has_cached_digest else 1)
    with matplotlib.rc_context({"pdf.fonttype": 42}):
        figure.savefig(path, dpi=150, bbox_inches="tight")
    if not has_cached_digest:
        shutil.rmtree(get_cache_root())
    content = path.read_bytes()
    with pytest.raises(UsageError, match="plot --force"):
        plot(results, **settings)
    assert path.read_bytes() == content
    assert cli("plot", "--kind", "gains", "--format", format, "--force").exit_code == 0
    assert path.read_bytes() != content


@pytest.mark.parametrize("filename", ["result.json", "predictions.csv", "curves.json"])
def test_file_of_a_stored_run_is_never_replaced(results, filename):
    with pytest.raises(UsageError, match="stored run"):
        leaderboard(results, output=next(results.rglob(filename)), force=True)


def test_directory_is_never_replaced(results, tmp_path):
    (tmp_path / "table.md").mkdir()
    with pytest.raises(UsageError, match="is a directory"):
        leaderboard(results, output=tmp_path / "table.md", force=True)


@posix_only
def test_read_only_output_needs_force_and_stays_read_only(results, tmp_path):
    leaderboard(results, output=(path := tmp_path / "table.md"))
    path.chmod(0o444)
    with pytest.raises(UsageError, match="read-only"):
        leaderboard(results, output=path)
    leaderboard(results, output=path, force=True)
    assert stat.S_IMODE(path.stat().st_mode) == 0o444


@posix_only
@pytest.mark.parametrize("target_exists", [True, False])
def test_write_files_keeps_a_symbolic_link_and_the_mode(tmp_path, target_exists):
    (tmp_path / "paper").mkdir()
    target, link = tmp_path / "paper" / "table", tmp_path / "link"
    link.symlink_to("paper/table")
    if target_exists:
        target.touch(0o600)
    write_files(tmp_path, {"link": b"new"})
    assert (link.is_symlink(), target.read_bytes(), list(target.parent.iterdir())) == (True, b"new", [target])
    assert not target_exists or stat.S_IMODE(target.stat().st_mode) == 0o600


@posix_only
def test_symbolic_link_loop_is_a_usage_error(results, tmp_path):
    (tmp_path / "loop.md").symlink_to("loop.md")
    with pytest.raises(UsageError, match="symbolic links"):
        leaderboard(results, output=tmp_path / "loop.md")


@posix_only
def test_redirected_standard_output_is_appended_to(results, capfd):
    os.write(1, b"earlier\n")
    text = leaderboard(results, output=Path("/dev/stdout"), format="csv")
    assert capfd.readouterr().out == f"earlier\n{text}"


@posix_only
def test_named_pipe_is_written_and_kept(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_files(tmp_path, {"pipe": b"text"})
        assert (reader.read(), path.is_fifo()) == (b"text", True)
