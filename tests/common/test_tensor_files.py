import pytest
import safetensors.torch
import torch

from tta_bench.tensor_files import CorruptFileError, read_tensors, serialize_tensors

TENSORS = {"weights": torch.arange(1.0, 4097.0).view(64, 64).T, "step": torch.tensor(3), "empty": torch.empty(0, 2)}
METADATA = {"dataset": "blüten", "shots": "16", "seed": "0"}


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "state.safetensors"
    path.write_bytes(serialize_tensors(TENSORS, METADATA))
    return path


def test_round_trip_preserves_tensors_and_metadata(path):
    tensors, metadata = read_tensors(path)
    assert metadata == METADATA
    torch.testing.assert_close(tensors, TENSORS, rtol=0, atol=0)
    torch.testing.assert_close(safetensors.torch.load_file(path), TENSORS, rtol=0, atol=0)


def test_serialization_is_deterministic():
    assert len({serialize_tensors(TENSORS, METADATA) for _ in range(20)}) == 1


@pytest.mark.parametrize(
    "corrupt_content",
    [
        lambda content: content[:-8192] + bytes(4096) + content[-4096:],
        lambda content: bytes(4096) + content[4096:],
        lambda content: content[:-1],
        lambda content: b"",
        lambda content: content.replace(b'"16"', b'"17"'),
        lambda content: content.replace(b"F32", b"I32"),
        lambda content: content.replace(b"[64,64]", b"[8,512]"),
    ],
    ids=["data", "header", "truncated", "empty", "metadata", "dtype", "shape"],
)
def test_corruption_is_detected(path, corrupt_content):
    path.write_bytes(corrupt_content(path.read_bytes()))
    with pytest.raises(CorruptFileError, match="damaged"):
        read_tensors(path)


@pytest.mark.parametrize("metadata", [None, METADATA])
def test_file_without_checksum_is_readable(path, metadata):
    safetensors.torch.save_file({"step": torch.tensor(3)}, path, metadata)
    assert read_tensors(path) == ({"step": torch.tensor(3)}, metadata or {})
