"""Testing the bundled dataset cards on miniature CoOp and TPT directory trees, and against the published lists."""

import gzip
import io
import json
import shutil
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pytest
from PIL import Image

from tta_bench import UsageError
from tta_bench.data import location
from tta_bench.data.card import load_registered_card
from tta_bench.data.dataset import expand_suites, open_dataset
from tta_bench.data.layouts import Sample
from tta_bench.data.subset import select_subset
from tta_bench.data.validation import compute_listing_digest

IMAGENET_V2_DIRECTORY = "imagenetv2-matched-frequency-format-val"


class Benchmark(NamedTuple):
    coop_directory: str
    tpt_directory: str
    split_name: str | None
    class_count: int
    image_count: int
    example_label: int
    example_class_name: str


class Listing(NamedTuple):
    class_names: tuple[str, ...]
    label_by_id: dict[str, int]
    content_digest: str


BENCHMARKS = {
    "imagenet": Benchmark("imagenet/images/val", "ImageNet/val", None, 1000, 50000, 999, "toilet paper"),
    "imagenet-a": Benchmark("imagenet-adversarial/imagenet-a", "imagenet-a", None, 200, 7500, 0, "stingray"),
    "imagenet-v2": Benchmark(
        f"imagenetv2/{IMAGENET_V2_DIRECTORY}",
        IMAGENET_V2_DIRECTORY,
        None,
        1000,
        10000,
        2,
        "great white shark",
    ),
    "imagenet-r": Benchmark("imagenet-rendition/imagenet-r", "imagenet-r", None, 200, 30000, 0, "goldfish"),
    "imagenet-sketch": Benchmark("imagenet-sketch/images", "ImageNet-Sketch", None, 1000, 50889, 0, "tench"),
    "flowers102": Benchmark("oxford_flowers/jpg", "Flower102/jpg", "OxfordFlowers", 102, 2463, 76, "passion flower"),
    "dtd": Benchmark("dtd/images", "DTD/images", "DescribableTextures", 47, 1692, 46, "zigzagged"),
    "pets": Benchmark("oxford_pets/images", "OxfordPets", "OxfordPets", 37, 3669, 36, "yorkshire terrier"),
    "cars": Benchmark("stanford_cars", "StanfordCars", "StanfordCars", 196, 8041, 31, "2007 BMW X5 SUV"),
    "ucf101": Benchmark("ucf101/UCF-101-midframes", "UCF101", "UCF101", 101, 3783, 100, "Yo Yo"),
    "caltech101": Benchmark("caltech-101/101_ObjectCategories", "Caltech101", "Caltech101", 100, 2465, 0, "face"),
    "food101": Benchmark("food-101/images", "Food101/images", "Food101", 101, 30300, 93, "steak"),
    "sun397": Benchmark("sun397/SUN397", "SUN397", "SUN397", 397, 19850, 9, "indoor apse"),
    "aircraft": Benchmark("fgvc_aircraft/images", "fgvc_aircraft/images", None, 100, 3333, 99, "Yak-42"),
    "eurosat": Benchmark("eurosat/2750", "eurosat", "EuroSAT", 10, 8100, 9, "Sea or Lake"),
}
load_cached_card = cache(load_registered_card)


@pytest.fixture(autouse=True)
def tpt_working_directory(tmp_path, monkeypatch):
    (tmp_path / "TPT").mkdir()
    monkeypatch.chdir(tmp_path / "TPT")
    monkeypatch.delenv("TTA_BENCH_SPLITS", raising=False)


@cache
def encode_label_image(label):
    """Return a PNG whose colour encodes `label`."""
    png = io.BytesIO()
    Image.new("RGB", (2, 2), (*divmod(label, 256), 0)).save(png, "PNG")
    return png.getvalue()


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())


def get_coop_split_path(name, root):
    return root / BENCHMARKS[name].coop_directory.split("/")[0] / f"split_zhou_{BENCHMARKS[name].split_name}.json"


@pytest.fixture
def create_miniature_dataset(tmp_path, monkeypatch):
    """Return a function that writes a data root with one image per class, and patches the card's size and digest."""

    def create_dataset(name, layout="CoOp", has_numbered_directories=None):
        root, card = tmp_path / f"{layout}{has_numbered_directories}" / "root", load_cached_card(name)
        benchmark, class_keys = BENCHMARKS[name], list(card.names)
        image_directory = root / (benchmark.tpt_directory if layout == "TPT" else benchmark.coop_directory)
        if name.startswith("imagenet"):
            sample_ids = [f"{key}/0.JPEG" for key in sorted(class_keys)]
            if has_numbered_directories is None:
                has_numbered_directories = name == "imagenet-v2"
            files = [f"{label}/0.JPEG" for label in range(len(class_keys))] if has_numbered_directories else sample_ids
            write_file(image_directory / "README.txt", "Not an image")
        else:
            files = sample_ids = [f"{7 * label % 1009:07d}.jpg" for label in range(len(class_keys))]
            train_rows = [[f"9{file}", label, class_keys[label]] for label, file in enumerate(files)]
            test_rows = [[file, label, class_keys[label]] for label, file in enumerate(files)][::-1]
            for file, label, _ in train_rows:
                write_file(image_directory / file, encode_label_image(label))
            if name == "aircraft":
                for split, rows in [("test", test_rows), ("train", train_rows)]:
                    lines = "".join(f"{Path(file).stem} {key}\n" for file, _, key in rows)
                    write_file(image_directory.parent / f"images_variant_{split}.txt", lines)
            else:
                path = get_coop_split_path(name, root)
                path = path if layout == "CoOp" else Path("data/data_splits", path.name)
                write_file(path, json.dumps({"train": train_rows, "val": [], "test": test_rows}))
        for label, file in enumerate(files):
            write_file(image_directory / file, encode_label_image(label))
        listing_digest = card.listing and compute_listing_digest(
            [Sample(sample_id, label, b"") for label, sample_id in enumerate(sample_ids)]
        )
        miniature_card = card.model_copy(
            update={"size": len(class_keys), "per_class": card.per_class and 1, "listing": listing_digest}
        )
        monkeypatch.setattr(location, "load_registered_card", lambda _: miniature_card)
        return root

    return create_dataset


def read_listing(name, root, split="test"):
    """Return the `Listing` of `split`. Assert that each image's pixels encode its label."""
    dataset = open_dataset(name, root, split)
    subset = select_subset(dataset, None, 0)
    for sample in subset.samples:
        assert subset.encoded_image(sample).decode().getpixel((0, 0)) == (*divmod(sample.label, 256), 0)
    return Listing(dataset.class_names, {sample.id: sample.label for sample in subset.samples}, subset.content_digest)


@pytest.mark.parametrize("name", BENCHMARKS)
def test_coop_and_tpt_layouts_give_identical_correct_labels(create_miniature_dataset, monkeypatch, name):
    *_, class_count, image_count, label, class_name = BENCHMARKS[name]
    names, labels, _ = coop_listing = read_listing(name, create_miniature_dataset(name, "CoOp"))
    root = create_miniature_dataset(name, "TPT")
    assert read_listing(name, root) == coop_listing
    assert (len(names), names[label], sorted(labels.values())) == (class_count, class_name, list(range(class_count)))
    monkeypatch.setattr(location, "load_registered_card", load_cached_card)
    with pytest.raises(UsageError, match=f"lists {class_count} images, not {image_count}"):
        open_dataset(name, root)


def test_suites_expand_to_datasets_in_published_order_without_duplicates():
    assert expand_suites(["ood", "cross-dataset"]) == list(BENCHMARKS)
    assert expand_suites(["imagenet-r", "./ood", "ood"])[:4] == ["imagenet-r", "./ood", "imagenet", "imagenet-a"]


def test_plugin_registers_suite(install_package, cli):
    files = {"more/__init__.py": "", "more/small.yaml": "datasets: [digits, dtd]"}
    install_package(files, suites="small = more:small.yaml")
    assert expand_suites(["small"]) == ["digits", "dtd"]
    _, stdout, _ = cli("list", "datasets")
    assert "(a suite: digits, dtd)" in stdout


@pytest.mark.parametrize("target", ["absent:card.yaml", "broken:card.yaml", "broken"])
def test_invalid_card_entry_point_raises_usage_error(install_package, target):
    install_package({"broken/__init__.py": "1 / 0"}, datasets=f"invalid = {target}")
    with pytest.raises(UsageError, match=f"must point to an installed `package:card.yaml`, not {target}"):
        load_registered_card("invalid")


@pytest.mark.parametrize("name", BENCHMARKS)
def test_bundled_card_has_metadata_tags_and_downloads(name):
    card = load_cached_card(name)
    assert all([card.source, card.licence, card.citation, not card.as_displayed])
    if name.startswith("imagenet-"):
        assert set(card.tags) == {"imagenet", "imagenet-shift"}
    else:
        assert set(card.tags) == ({"imagenet"} if name == "imagenet" else set())
    assert "images" in card.downloadable_parts or card.manual
    assert ("split" in card.downloadable_parts) == bool(card.split)


def test_imagenet_v2_is_identical_with_numbered_or_wordnet_directories(create_miniature_dataset):
    numbered_listing, wordnet_listing = (
        read_listing("imagenet-v2", create_miniature_dataset("imagenet-v2", has_numbered_directories=is_numbered))
        for is_numbered in (True, False)
    )
    assert numbered_listing == wordnet_listing
    names, labels, _ = numbered_listing
    for homonym in ("missile", "sunglasses"):
        assert len({sample_id for sample_id, label in labels.items() if names[label] == homonym}) == 2


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (
            lambda image_directory: shutil.rmtree(image_directory / "n01498041"),
            "lists 199 classes, not 200: no n01498041",
        ),
        (
            lambda image_directory: write_file(image_directory / "n01440764/0.jpg", encode_label_image(0)),
            "classes that the card does not: n01440764",
        ),
        (
            lambda image_directory: write_file(image_directory / "n01498041/1.jpg", encode_label_image(0)),
            "lists 201 images, not 200",
        ),
    ],
)
def test_mismatched_class_directories_are_rejected(create_miniature_dataset, corrupt, message):
    root = create_miniature_dataset("imagenet-a", "TPT")
    corrupt(root / "imagenet-a")
    with pytest.raises(UsageError, match=message):
        open_dataset("imagenet-a", root)


def test_imagenet_with_renamed_or_extra_image_is_rejected(create_miniature_dataset):
    image_directory = (root := create_miniature_dataset("imagenet", "TPT")) / "ImageNet/val"
    (image_directory / "n01440764/0.JPEG").rename(image_directory / "n01440764/1.JPEG")
    with pytest.raises(UsageError, match="other file names or labels"):
        open_dataset("imagenet", root)
    write_file(image_directory / "n01440764/2.JPEG", encode_label_image(0))
    with pytest.raises(UsageError, match="n01440764 has 2"):
        open_dataset("imagenet", root)


def swap_first_rows(rows, column):
    rows[0][column], rows[1][column] = rows[1][column], rows[0][column]


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda rows_by_split: rows_by_split.update(test=rows_by_split["train"]), "another split"),
        (lambda rows_by_split: swap_first_rows(rows_by_split["test"], 0), "another split"),
        (lambda rows_by_split: swap_first_rows(rows_by_split["test"], 1), "names class 8 'Sea or Lake', not 'River'"),
        (lambda rows_by_split: rows_by_split["test"][0].__setitem__(2, "SeaLake"), "names class 9 'SeaLake'"),
        (lambda rows_by_split: rows_by_split["test"].pop(0), "lists 9 classes, not 10"),
        (lambda rows_by_split: rows_by_split["test"].pop(), "without gaps"),
        (lambda rows_by_split: rows_by_split["test"].append(rows_by_split["test"][0]), "more than once"),
        (lambda rows_by_split: rows_by_split["test"].append(["a.jpg", "Forest"]), "test.10.1"),
    ],
)
def test_modified_split_file_is_rejected(create_miniature_dataset, corrupt, message):
    path = get_coop_split_path("eurosat", root := create_miniature_dataset("eurosat"))
    rows_by_split = json.loads(path.read_text())
    corrupt(rows_by_split)
    path.write_text(json.dumps(rows_by_split))
    with pytest.raises(UsageError, match=message):
        open_dataset("eurosat", root)


def test_missing_image_is_rejected_even_if_limit_excludes_it(create_miniature_dataset, run):
    root = create_miniature_dataset("dtd")
    select_subset(open_dataset("dtd", root), None, 0).samples[-1].source.unlink()
    with pytest.raises(UsageError, match="missing 1 of the 47 images"):
        run("zeroshot", "dtd", data_root=root, limit=1)


@pytest.mark.parametrize("directory", [".", "DTD", "data_splits", "data/data_splits", "../data/data_splits", "custom"])
def test_split_file_is_found_in_each_search_directory(create_miniature_dataset, monkeypatch, directory):
    root = create_miniature_dataset("dtd", "TPT")
    split_path = Path("data/data_splits/split_zhou_DescribableTextures.json")
    content = split_path.read_bytes()
    split_path.unlink()
    with pytest.raises(UsageError, match=r"(?s)missing \S+json\. .*TTA_BENCH_SPLITS.*data fetch dtd"):
        open_dataset("dtd", root)
    write_file(root / directory / split_path.name, content)
    monkeypatch.setenv("TTA_BENCH_SPLITS", str(root / "custom"))
    assert len(open_dataset("dtd", root).samples) == 47


@pytest.mark.parametrize("name", ["pets", "aircraft"])
def test_training_split_has_other_images_of_same_classes(create_miniature_dataset, name):
    root = create_miniature_dataset(name)
    names, test_labels, _ = read_listing(name, root)
    train_names, train_labels, _ = read_listing(name, root, "train")
    assert (train_names, train_labels) == (names, {f"9{sample_id}": label for sample_id, label in test_labels.items()})


def test_imagenet_training_split_opens_even_if_test_images_are_absent(create_miniature_dataset):
    root = create_miniature_dataset("imagenet")
    with pytest.raises(UsageError, match=r"(?s)missing \S+images.train.*--split train"):
        open_dataset("imagenet", root, "train")
    (root / "imagenet/images/val").rename(root / "imagenet/images/train")
    write_file(root / "imagenet/images/train/n01443537/more.JPEG", encode_label_image(1))
    assert len(read_listing("imagenet", root, "train").label_by_id) == 1001


def test_imagenet_r_has_no_training_split(create_miniature_dataset):
    with pytest.raises(UsageError, match="imagenet-r has no training split"):
        open_dataset("imagenet-r", create_miniature_dataset("imagenet-r"), "train")


@pytest.fixture
def lists_directory(data_root):
    if not (data_root / "lists").is_dir():
        pytest.skip("The data root has no lists/ directory")
    return data_root / "lists"


@pytest.mark.parametrize("name", ["flowers102", "dtd", "pets", "cars", "ucf101", "aircraft"])
def test_published_split_files_give_expected_counts_and_labels(lists_directory, tmp_path, name):
    image_directory, _, split_name, class_count, image_count, *_ = BENCHMARKS[name]
    if split_name:
        content = gzip.decompress((lists_directory / f"split_zhou_{split_name}.json.gz").read_bytes())
        write_file(get_coop_split_path(name, tmp_path), content)
        expected = {file: (label, key.replace("_", " ")) for file, label, key in json.loads(content)["test"]}
    else:
        test_list_text = (lists_directory / "images_variant_test.txt").read_text()
        variants = (lists_directory / "variants.txt").read_text().splitlines()
        write_file(tmp_path / "fgvc_aircraft/images_variant_test.txt", test_list_text)
        rows = [line.split(" ", 1) for line in test_list_text.splitlines()]
        expected = {f"{stem}.jpg": (variants.index(variant), variant) for stem, variant in rows}
    for file in expected:
        write_file(tmp_path / image_directory / file, b"")
    dataset = open_dataset(name, tmp_path)
    assert (len(dataset.class_names), len(dataset.samples)) == (class_count, image_count)
    assert {sample.id: (sample.label, dataset.class_names[sample.label]) for sample in dataset.samples} == expected


@pytest.mark.parametrize("name", ["caltech101", "eurosat"])
def test_downloaded_datasets_have_published_counts(data_root, name):
    if not (data_root / BENCHMARKS[name].coop_directory).is_dir():
        pytest.skip(f"The data root has no {name}")
    dataset = open_dataset(name, data_root)
    assert len(dataset.class_names) == BENCHMARKS[name].class_count
    assert len(dataset.samples) == BENCHMARKS[name].image_count


@pytest.mark.parametrize("name", [name for name in BENCHMARKS if "imagenet" in name])
def test_imagenet_cards_match_published_class_lists(lists_directory, name):
    imagenet_names = dict(line.split(" ", 1) for line in (lists_directory / "classnames.txt").read_text().splitlines())
    ids_path = lists_directory / f"{name.replace('-', '_')}_wnids.txt"
    wordnet_ids = sorted(ids_path.read_text().split() if ids_path.exists() else imagenet_names)
    assert list(load_cached_card(name).names.items()) == [
        (wordnet_id, imagenet_names[wordnet_id]) for wordnet_id in wordnet_ids
    ]
    assert len(wordnet_ids) == BENCHMARKS[name].class_count


@pytest.mark.parametrize(
    ("name", "directory"),
    [
        ("caltech101", "caltech101/101_ObjectCategories"),
        ("dtd", "dtd/dtd/images"),
        ("flowers102", "flowers-102/jpg"),
        ("pets", "oxford-iiit-pet/images"),
        ("pets", "oxford_pets/images/images"),
        ("sun397", "SUN397"),
        ("food101", "food-101/food-101/images"),
        ("eurosat", "eurosat-dataset/EuroSAT"),
        ("aircraft", "fgvc-aircraft-2013b/data/images"),
        ("aircraft", "fgvc-aircraft-2013b/fgvc-aircraft-2013b/data/images"),
        ("imagenet", "val"),
    ],
)
def test_torchvision_and_kaggle_directories_match_coop_layout(create_miniature_dataset, name, directory):
    root = create_miniature_dataset(name)
    expected = read_listing(name, root)
    source = root / BENCHMARKS[name].coop_directory
    temporary_directory = source.rename(root / "moved")
    (root / directory).parent.mkdir(parents=True, exist_ok=True)
    temporary_directory.rename(root / directory)
    for path in source.parent.glob("images_variant_*.txt"):
        path.rename((root / directory).with_name(path.name))
    assert read_listing(name, root) == expected


@pytest.mark.parametrize(
    ("template", "label_file"),
    [
        ("imagenet/val/{stem}.JPEG", "imagenet/LOC_val_solution.csv"),
        ("ILSVRC/Data/CLS-LOC/val/{stem}.JPEG", "LOC_val_solution.csv"),
        ("imagenet/val_images/{stem}_{key}.JPEG", None),
        ("imagenet/val/{key}/{stem}_{key}.JPEG", None),
    ],
)
def test_kaggle_and_hugging_face_imagenet_match_class_directories(tmp_path, monkeypatch, template, label_file):
    keys = list(load_cached_card("imagenet").names)[:3]
    stems_and_labels = [(f"ILSVRC2012_val_{index:08d}", 2 * index % 3) for index in range(6)]
    expected = {f"{keys[label]}/{stem}.JPEG": label for stem, label in stems_and_labels}
    listing_digest = compute_listing_digest([Sample(sample_id, label, b"") for sample_id, label in expected.items()])
    changes = {"only": keys, "classes": 3, "size": 6, "per_class": 2, "listing": listing_digest}
    monkeypatch.setattr(
        location, "load_registered_card", lambda name: load_cached_card(name).model_copy(update=changes)
    )
    for stem, label in stems_and_labels:
        write_file(tmp_path / template.format(stem=stem, key=keys[label]), encode_label_image(label))
    if label_file:
        with pytest.raises(UsageError, match=r"labels must come from LOC_val_solution\.csv"):
            open_dataset("imagenet", tmp_path)
        rows = [f"{stem},{keys[label]} 1 2 30 40 {keys[label]} 5 6 70 80 \n" for stem, label in stems_and_labels]
        write_file(tmp_path / label_file, "".join(["ImageId,PredictionString\n", *rows]))
    listing = read_listing("imagenet", tmp_path)
    assert (listing.class_names, listing.label_by_id) == (("tench", "goldfish", "great white shark"), expected)
