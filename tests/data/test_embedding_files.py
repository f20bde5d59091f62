"""Reading supplied embeddings, in the forms in which users save them."""

import numpy as np
import pytest
import torch

import tta_bench
from tta_bench import UsageError
from tta_bench.data.arrays import InMemoryArrays
from tta_bench.data.dataset import open_dataset

NAMES = ("cat", "sea lion", "café")
LABELS = np.array([2, 0, 1, 1, 0])
VECTORS = np.random.default_rng(0).normal(size=(5, 8))
ARRAYS = {"embeddings": VECTORS, "labels": LABELS, "class_names": NAMES}


@pytest.fixture
def open_file(tmp_path):
    """A function that saves `ARRAYS` with `changes`, and opens the file or a card for it. None removes an array."""

    def open_changed_file(changes, card=None):
        np.savez(tmp_path / "a.npz", **{key: value for key, value in (ARRAYS | changes).items() if value is not None})
        (tmp_path / "a.yaml").write_text(f"embeddings: a.npz\n{card}", "utf-8")
        return open_dataset(str(tmp_path / ("a.yaml" if card else "a.npz")), tmp_path)

    return open_changed_file


def assert_expected_content(dataset):
    assert [dataset.class_names[sample.label] for sample in dataset.samples] == [NAMES[label] for label in LABELS]
    embeddings = [np.frombuffer(sample.source, np.float32) for sample in dataset.samples]
    np.testing.assert_allclose(embeddings, VECTORS / np.linalg.norm(VECTORS, axis=1, keepdims=True), atol=5e-3)
    np.testing.assert_allclose(np.linalg.norm(embeddings, axis=1), 1, atol=1e-6)


@pytest.mark.parametrize(
    "changes",
    [
        {"embeddings": (1000 * VECTORS).astype(np.float16)},
        {"embeddings": np.asfortranarray(VECTORS).astype(">f4")},
        {"embeddings": VECTORS[:, None]},
        {"embeddings": None, "features": VECTORS},
        {"labels": LABELS.astype(float)},
        {"labels": LABELS[:, None].astype(np.uint8)},
        {"labels": LABELS + 1},
        {"labels": np.eye(3)[LABELS]},
        {"labels": np.array(NAMES)[LABELS]},
        {"labels": np.array(NAMES)[LABELS], "class_names": None},
        {"class_names": [name.encode() for name in NAMES]},
        {"class_names": ["001.cat", "002.sea_lion", "003.café"]},
        {"paths": np.array([{}], object)},
    ],
)
def test_common_variants_are_read(open_file, changes):
    assert_expected_content(open_file(changes))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"embeddings": VECTORS * [[1], [np.nan], [1], [0], [np.inf]]}, "zero, NaN or infinite, in rows 1, 3, 4"),
        ({"embeddings": VECTORS.T}, "Transpose"),
        ({"embeddings": VECTORS[:4]}, "each of the 5 labels"),
        ({"embeddings": np.ones((5, 2, 8))}, r"shape \[5, 2, 8\]"),
        ({"embeddings": VECTORS[:0], "labels": LABELS[:0]}, r"shape \[0, 8\]"),
        ({"embeddings": None, "X": VECTORS}, "no `embeddings` .* which has labels, class_names, X"),
        ({"labels": None}, "no `labels`"),
        ({"labels": LABELS - 1}, "row 1 has -1"),
        ({"labels": LABELS + 0.5}, "row 0 has 2.5"),
        ({"labels": LABELS * 2}, "run from 0 to 4"),
        ({"labels": np.eye(3)[LABELS] + np.eye(3)[0] / 2}, "one-hot"),
        ({"class_names": None}, "no `class_names`"),
        ({"class_names": np.array(NAMES, object)}, "pickles are never loaded"),
        ({"class_names": np.arange(3)}, "non-empty strings"),
        ({"class_names": ["class_0", "class_1", "class_2"]}, "are codes"),
        ({"tta_bench": "{}"}, "is damaged"),
    ],
)
def test_invalid_arrays_are_refused(open_file, changes, message):
    with pytest.raises(UsageError, match=message):
        open_file(changes)


def test_card_supplies_array_keys_and_class_names(open_file):
    changes = {"embeddings": None, "X": VECTORS, "class_names": np.array(NAMES, object)}
    assert_expected_content(open_file(changes, "array_names: {embeddings: X}\nclass_names: [cat, sea lion, café]"))
    with pytest.raises(UsageError, match=r"'cat' is class 0 in .* but class 1 in the card"):
        open_file({}, "class_names: [sea lion, cat, café]")


@pytest.mark.parametrize("suffix", [".pt", ".npy"])
def test_card_reads_separate_files(tmp_path, suffix):
    for name, array in [("test_f", VECTORS.astype(np.float16)), ("test_l", LABELS)]:
        torch.save(torch.tensor(array), tmp_path / f"{name}.pt")
        np.save(tmp_path / name, array)
    card = f"embeddings: test_f{suffix}\nlabels: test_l{suffix}\nclass_names: [cat, sea lion, café]"
    (tmp_path / "a.yaml").write_text(card, "utf-8")
    assert_expected_content(open_dataset(str(tmp_path / "a.yaml"), tmp_path))
    assert tta_bench.check_data(tmp_path / "a.yaml")[0].usable
    with pytest.raises(UsageError, match="Write a YAML card"):
        open_dataset(str(tmp_path / f"test_f{suffix}"), tmp_path)


def test_benchmark_supplies_name_classes_and_template_and_checks_size(open_file):
    changes = {"embeddings": np.ones((1692, 2)), "labels": np.arange(1692) % 47, "class_names": None}
    dataset = open_file(changes, "benchmark: dtd")
    assert (dataset.name, dataset.class_names[1], dataset.card.template) == ("dtd", "blotchy", "{} texture.")
    with pytest.raises(UsageError, match="lists 47 images, not 1692"):
        open_file(changes | {"embeddings": np.ones((47, 2)), "labels": np.arange(47)}, "benchmark: dtd")


def test_python_objects_are_read(tmp_path):
    embeddings = torch.tensor(VECTORS, dtype=torch.bfloat16, requires_grad=True)
    arrays = {"embeddings": embeddings, "labels": list(LABELS), "class_names": np.array(NAMES, object)}
    assert_expected_content(open_dataset(InMemoryArrays(0, arrays), tmp_path))


class DirectoryCreator:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.mkdir, ()


@pytest.mark.parametrize("suffix", [".npz", ".pt"])
def test_pickled_objects_and_damaged_files_are_refused(tmp_path, suffix):
    path, arrays = tmp_path / f"a{suffix}", ARRAYS | {"embeddings": DirectoryCreator(tmp_path / "created")}
    torch.save(arrays, path) if suffix == ".pt" else np.savez(path, **arrays)
    for content in (path.read_bytes(), path.read_bytes()[:-40], b"", b"text"):
        path.write_bytes(content)
        with pytest.raises(UsageError, match="Cannot read"):
            open_dataset(str(path), tmp_path)
    assert not (tmp_path / "created").exists()
