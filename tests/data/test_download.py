"""Fetching datasets. Every download comes from a test server on the loopback interface."""

import hashlib
import io
import json
import shutil
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import PurePosixPath

import pytest
from helpers import make_image

from tta_bench import UsageError
from tta_bench.data import location
from tta_bench.data.archives import extract_archive
from tta_bench.data.card import load_registered_card
from tta_bench.data.dataset import expand_suites
from tta_bench.data.download import HUB_URL, fetch_data
from tta_bench.data.layouts import Sample
from tta_bench.data.validation import compute_listing_digest
from tta_bench.locks import hold_lock
from tta_bench.testing.samples import encode_image_file

IMAGES = {"cat/0.png": encode_image_file(make_image(0)).encoded, "dog/1.png": encode_image_file(make_image(1)).encoded}
SPLIT_FILE_CONTENT = json.dumps({"test": [["cat/0.png", 0, "cat"], ["dog/1.png", 1, "dog"]]}).encode()


def create_zip(files, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", compression) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def create_tar(files):
    """Return a .tar.gz of `files`. A `str` value is the target of a symbolic link."""
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname, content = tarfile.SYMTYPE, content, b""
            member.size, member.mode = len(content), 0o400
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def prefix_paths(directory, files):
    return {f"{directory}/{name}": content for name, content in files.items()}


def read_files(root):
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in root.rglob("*") if path.is_file()}


@pytest.fixture
def server(monkeypatch, tmp_path):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            httpd.requested_paths.append(name := self.path[1:])
            if name not in httpd.files:
                return self.send_error(404)
            content = httpd.files[name]
            self.send_response(200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content[: len(content) // 2] if name in httpd.truncated_paths else content)

        def log_message(self, *arguments):
            pass

    def host_file(name, content):
        httpd.files[name] = content
        checksum = f"sha256:{hashlib.sha256(content).hexdigest()}"
        return {"url": f"http://127.0.0.1:{httpd.server_port}/{name}", "checksum": checksum}

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("TTA_BENCH_SPLITS", raising=False)
    monkeypatch.chdir(tmp_path)
    with HTTPServer(("127.0.0.1", 0), Handler) as httpd:
        httpd.files, httpd.requested_paths, httpd.truncated_paths, httpd.host_file = {}, [], set(), host_file
        threading.Thread(target=httpd.serve_forever, args=[0.01], daemon=True).start()
        yield httpd
        httpd.shutdown()


@pytest.fixture
def root(tmp_path):
    return tmp_path / "root"


@pytest.fixture
def publish_dataset(server, tmp_path):
    """Return a function that hosts a small benchmark and returns the path of its card."""

    def publish_files(archive=None, member_path="top", **changes):
        values = {
            "images": ["zoo/images", "Zoo2"],
            "split": "zoo/split.json",
            "listing": compute_listing_digest(
                [Sample(sample_id, label, b"") for label, sample_id in enumerate(IMAGES)]
            ),
            "downloads": [
                server.host_file("split.json", SPLIT_FILE_CONTENT) | {"holds": {"split": "."}},
                server.host_file("images.bin", archive or create_tar(prefix_paths("top", IMAGES)))
                | {"holds": {"images": member_path}},
            ],
        }
        (tmp_path / "zoo.yaml").write_text(json.dumps(values | changes))
        return tmp_path / "zoo.yaml"

    return publish_files


EXPECTED_FILES = prefix_paths("zoo/images", IMAGES) | {"zoo/split.json": SPLIT_FILE_CONTENT}


@pytest.mark.parametrize(
    ("archive", "member_path"),
    [
        (create_tar(prefix_paths("./top", IMAGES) | {"README": b"more"}), "top"),
        (create_zip(prefix_paths("a/b", IMAGES)), "a/b"),
        (create_zip({"a/inner.tar.gz": create_tar(prefix_paths("top", IMAGES))}), "a/inner.tar.gz/top"),
        (create_zip(IMAGES), "."),
        (create_tar(prefix_paths("top", IMAGES) | {"real": IMAGES["cat/0.png"], "top/cat/0.png": "../../real"}), "top"),
        (create_zip({f"top/{name}".replace("/", "\\"): content for name, content in IMAGES.items()}), "top"),
    ],
    ids=["tar", "zip", "nested", "no top directory", "link", "backslashes"],
)
def test_fetch_writes_only_dataset_files_and_is_idempotent(cli, server, publish_dataset, root, archive, member_path):
    card = publish_dataset(archive, member_path)
    for _ in range(2):
        exit_code, stdout, _ = cli("data", "fetch", card, "--data-root", root)
        assert (exit_code, stdout.splitlines()[0]) == (0, "zoo: ready, 2 images of 2 classes (listed, not decoded)")
    assert read_files(root) == EXPECTED_FILES
    assert server.requested_paths == ["split.json", "images.bin"]


@pytest.mark.parametrize("name", expand_suites(["ood", "cross-dataset"]))
def test_bundled_card_downloads_to_its_declared_paths(server, root, monkeypatch, name):
    card, downloads, expected = load_registered_card(name), [], {}
    for download_index, download in enumerate(card.downloads):
        files = {}
        for part, member_path in download.holds.items():
            path = getattr(card, part)[0]
            expected |= prefix_paths(path, IMAGES) if part == "images" else {path: part.encode()}
            archive_stem, archive_suffix, inner_path = member_path.partition(".tar.gz/")
            if archive_suffix:
                files[f"{archive_stem}.tar.gz"] = create_tar(prefix_paths(inner_path, IMAGES))
            else:
                files |= prefix_paths(member_path, IMAGES) if part == "images" else {member_path: part.encode()}
        content = files.get(".") or (create_zip if PurePosixPath(download.url).suffix == ".zip" else create_tar)(files)
        downloads.append(download.model_copy(update=server.host_file(str(download_index), content)))
    monkeypatch.setattr(location, "load_registered_card", lambda _: card.model_copy(update={"downloads": downloads}))
    [result] = fetch_data(name, root)
    assert read_files(root) == expected
    assert not result.usable
    assert ("Manual steps" in result.text) == (name in ("imagenet", "cars", "ucf101"))


def test_fetch_downloads_only_split_file_if_images_exist(server, publish_dataset, root, tmp_path, monkeypatch):
    zipfile.ZipFile(io.BytesIO(create_zip(IMAGES))).extractall(root / "Zoo2")
    monkeypatch.setenv("TTA_BENCH_SPLITS", str(tmp_path / "splits"))
    assert fetch_data(publish_dataset(), root)[0].usable
    assert server.requested_paths == ["split.json"]
    assert (read_files(root), read_files(tmp_path / "splits")) == (
        prefix_paths("Zoo2", IMAGES),
        {"split.json": SPLIT_FILE_CONTENT},
    )


@pytest.mark.parametrize(
    ("inject_fault", "message"),
    [
        (lambda server: server.files.pop("images.bin"), "404"),
        (lambda server: server.truncated_paths.add("images.bin"), "Cannot download"),
        (lambda server: server.files.update({"images.bin": b"<html>Sign in</html>"}), "does not have the checksum"),
    ],
)
def test_failed_download_installs_no_images_and_retry_uses_manually_copied_archive(
    server, publish_dataset, root, dataset_directory, inject_fault, message
):
    card = publish_dataset()
    archive = server.files["images.bin"]
    inject_fault(server)
    failed_result, other_result = fetch_data([card, dataset_directory], root)
    assert (failed_result.usable, other_result.usable) == (False, True)
    assert message in failed_result.text
    assert not (root / "zoo/images").exists()
    manual_download_path = root / "zoo/.images.fetch/download/images.bin"
    assert f"put a copy of the file at {manual_download_path} " in failed_result.text
    manual_download_path.write_bytes(archive)
    assert fetch_data(card, root)[0].usable
    assert read_files(root) == EXPECTED_FILES


def test_interrupted_extraction_installs_no_images_and_keeps_download(server, publish_dataset, root, monkeypatch):
    card, extracted_paths, makefile = publish_dataset(images=["zoo/images", "zoo"]), [], tarfile.TarFile.makefile
    (root / "zoo").mkdir(parents=True)
    (root / "zoo/split.json").write_bytes(SPLIT_FILE_CONTENT)

    def interrupt_second_file(archive, member, path):
        if extracted_paths:
            raise KeyboardInterrupt
        extracted_paths.append(path)
        makefile(archive, member, path)

    with monkeypatch.context() as patch:
        patch.setattr(tarfile.TarFile, "makefile", interrupt_second_file)
        patch.setattr(shutil, "rmtree", lambda *arguments, **options: None)  # As if the process was killed.
        with pytest.raises(KeyboardInterrupt):
            fetch_data(card, root)
    assert location.resolve_dataset(str(card), root).find_part("images") is None
    assert fetch_data(card, root)[0].usable
    assert (read_files(root), server.requested_paths) == (EXPECTED_FILES, ["images.bin"])


@pytest.mark.parametrize(
    ("file", "content"),
    [("zoo/images/cat/0.png", b"mine"), ("zoo/images/notes.txt", b"mine"), ("zoo/split.json", b'{"test": []}')],
)
def test_fetch_does_not_overwrite_existing_files(publish_dataset, root, file, content):
    (root / file).parent.mkdir(parents=True)
    (root / file).write_bytes(content)
    [result] = fetch_data(publish_dataset(), root)
    assert not result.usable
    assert "move or delete" in result.text.lower()
    assert (root / file).read_bytes() == content


def test_fetch_writes_through_symlink_only_if_target_exists(publish_dataset, root, tmp_path):
    (root / "zoo").mkdir(parents=True)
    (root / "zoo/images").symlink_to(tmp_path / "disk")
    assert "which does not exist" in fetch_data(publish_dataset(), root)[0].text
    (tmp_path / "disk").mkdir()
    assert fetch_data(publish_dataset(), root)[0].usable
    assert read_files(tmp_path / "disk") == IMAGES


@pytest.mark.parametrize(
    ("create_archive", "message"),
    [
        (lambda outside_path: create_zip({"../../../../outside": b"x"}), "does not contain top"),
        (lambda outside_path: create_tar({"top/../../../../../outside": b"x"}), "unsafe member"),
        (lambda outside_path: create_tar({str(outside_path): b"x"}), "does not contain top"),
        (lambda outside_path: create_tar({"top": str(outside_path.parent), "top/outside": b"x"}), "unsafe member"),
        (lambda outside_path: b"not an archive", "Cannot extract"),
        (lambda outside_path: create_tar(prefix_paths("top", IMAGES))[:-200], "Cannot extract"),
        (lambda outside_path: create_zip(prefix_paths("other", IMAGES)), "does not contain top"),
    ],
)
def test_invalid_archive_writes_nothing_outside_work_directory(publish_dataset, root, create_archive, message):
    [result] = fetch_data(publish_dataset(create_archive(root / "outside")), root)
    assert message in result.text
    assert [name for name in read_files(root) if "/.images.fetch/" not in name] == ["zoo/split.json"]


def test_extracted_files_get_default_mode_and_current_modification_time(publish_dataset, root):
    card = publish_dataset()
    fetch_data(card, root)
    file_stat = (root / "zoo/images/cat/0.png").stat()
    assert file_stat.st_mode == card.stat().st_mode
    assert file_stat.st_mtime >= card.stat().st_mtime


def test_download_path_outside_data_root_is_rejected(publish_dataset, root):
    with pytest.raises(UsageError, match="must be a path below the data root"):
        fetch_data(publish_dataset(images="../images"), root)


def test_concurrent_fetch_is_rejected(publish_dataset, root):
    (root / "zoo/.images.fetch").mkdir(parents=True)
    with hold_lock(root / "zoo/.images.fetch/lease", "busy"):
        assert "Another process is fetching" in fetch_data(publish_dataset(), root)[0].text


def test_unwritable_data_root_is_reported(publish_dataset, root):
    root.write_text("a file")
    assert (
        "Use a writable data root with enough free space, or set TTA_BENCH_SPLITS"
        in fetch_data(publish_dataset(), root)[0].text
    )


def test_hub_downloads_use_hf_endpoint(server, publish_dataset, root, monkeypatch):
    archive = server.host_file("mirror/datasets/zoo/images.bin", create_tar(prefix_paths("top", IMAGES)))
    split = server.host_file("split.json", SPLIT_FILE_CONTENT) | {"holds": {"split": "."}}
    hub_url = f"http://127.0.0.1:{server.server_port}/hub/"
    assert all(download.url.startswith(HUB_URL) for download in load_registered_card("imagenet-v2").downloads)
    monkeypatch.setattr("tta_bench.data.download.HUB_URL", hub_url)
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}/mirror/")
    card = publish_dataset(
        downloads=[split, archive | {"url": f"{hub_url}datasets/zoo/images.bin", "holds": {"images": "top"}}]
    )
    assert fetch_data(card, root)[0].usable
    assert server.requested_paths == ["split.json", "mirror/datasets/zoo/images.bin"]


@pytest.mark.parametrize(
    ("field_offset", "value", "message"),
    [(8, 1, "cat/0.png is encrypted"), (10, 9, "compression method is not supported")],
    ids=["encrypted", "deflate64"],
)
def test_unsupported_zip_raises_usage_error(tmp_path, field_offset, value, message):
    content = bytearray(create_zip(IMAGES))
    # A central directory header has the flags at offset 8 and the compression method at offset 10.
    content[content.index(b"PK\x01\x02") + field_offset] = value
    (tmp_path / "images.zip").write_bytes(content)
    with pytest.raises(UsageError, match=message):
        extract_archive(tmp_path / "images.zip", tmp_path / "output", show_progress=False)


@pytest.mark.parametrize("compression", [zipfile.ZIP_LZMA, zipfile.ZIP_BZIP2], ids=["lzma", "bzip2"])
def test_zip_with_corrupt_compressed_data_raises_usage_error(tmp_path, compression):
    content = bytearray(create_zip(IMAGES, compression))
    data_offset = content.index(b"cat/0.png") + len("cat/0.png")
    content[data_offset + 4 : data_offset + 24] = b"\xff" * 20
    (tmp_path / "images.zip").write_bytes(content)
    with pytest.raises(UsageError, match=r"Cannot extract images\.zip"):
        extract_archive(tmp_path / "images.zip", tmp_path / "output", show_progress=False)


@pytest.mark.parametrize("member_path", ["top", "link_to_top"])
def test_links_to_directories_are_installed_as_copies(publish_dataset, root, member_path):
    links = {"link_to_top": "top", "top/cat": "../cats", "cats/0.png": "../original.png"}
    files = {"original.png": IMAGES["cat/0.png"], "top/dog/1.png": IMAGES["dog/1.png"]}
    assert fetch_data(publish_dataset(create_tar(links | files), member_path), root)[0].usable
    assert read_files(root) == EXPECTED_FILES
    assert not any(path.is_symlink() for path in root.rglob("*"))


@pytest.mark.parametrize(
    "links", [{"cat/link": ".."}, {"cat/link": "../dog", "dog/link": "../cat"}], ids=["ancestor", "mutual"]
)
def test_cycle_of_directory_links_raises_usage_error(tmp_path, links):
    (tmp_path / "images.tar.gz").write_bytes(create_tar(IMAGES | links))
    with pytest.raises(UsageError, match="part of a directory cycle"):
        extract_archive(tmp_path / "images.tar.gz", tmp_path / "output", show_progress=False)
