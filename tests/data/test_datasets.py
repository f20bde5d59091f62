"""Opening datasets from class directories, CSV files and cards."""

import shutil
import unicodedata

import numpy as np
import pytest
from helpers import make_image, write_image
from PIL import Image

from tta_bench import UsageError
from tta_bench.data.dataset import open_dataset
from tta_bench.data.subset import select_subset
from tta_bench.testing.samples import encode_image_file


def read_listing(path):
    dataset = open_dataset(str(path), path)
    return dataset.class_names, [(sample.id, sample.label) for sample in dataset.samples]


def get_sample_ids(samples):
    return [sample.id for sample in samples]


def test_class_directories_give_names_ids_and_labels(dataset_directory):
    write_image(dataset_directory / "cat" / "kittens" / "A B.JPG", 0)
    names, samples = read_listing(dataset_directory)
    assert names == ("cat", "sea-lion", "snow leopard")
    assert samples[2:5] == [("cat/6.png", 0), ("cat/kittens/A B.JPG", 0), ("sea-lion/1.png", 1)]


def test_listing_ignores_system_files_and_unicode_form(dataset_directory):
    write_image(dataset_directory / "crème" / "é.png", 0)
    expected = read_listing(dataset_directory)
    (dataset_directory / "crème").rename(dataset_directory / unicodedata.normalize("NFD", "crème"))
    for stray_file in [
        ".DS_Store",
        "cat/._0.png",
        "cat/Thumbs.db",
        "__MACOSX/cat/0.png",
        ".ipynb_checkpoints/0.png",
        "a.txt",
    ]:
        (dataset_directory / stray_file).parent.mkdir(parents=True, exist_ok=True)
        (dataset_directory / stray_file).write_text("not an image")
    assert read_listing(dataset_directory) == expected


def link_class_directories_to_each_other(dataset_directory):
    (dataset_directory / "cat" / "link").symlink_to("../sea-lion")
    (dataset_directory / "sea-lion" / "link").symlink_to("../cat")


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda dataset_directory: (dataset_directory / "dog").mkdir(), "dog has no images"),
        (
            lambda dataset_directory: write_image(dataset_directory / "loose.png", 0),
            "outside any class directory: loose.png",
        ),
        (lambda dataset_directory: [shutil.rmtree(path) for path in dataset_directory.glob("s*")], "at least two"),
        (
            lambda dataset_directory: (dataset_directory / "cat" / "up").symlink_to(dataset_directory),
            "points to one of its parent directories",
        ),
        (link_class_directories_to_each_other, "points to one of its parent directories"),
    ],
)
def test_invalid_class_directories_are_rejected(dataset_directory, corrupt, message):
    corrupt(dataset_directory)
    with pytest.raises(UsageError, match=message):
        read_listing(dataset_directory)


def test_error_lists_every_undecodable_image(dataset_directory):
    jpeg = encode_image_file(make_image(0, (200, 200)), "JPEG").encoded
    (dataset_directory / "cat" / "cut.jpg").write_bytes(jpeg[: len(jpeg) * 3 // 4])
    (dataset_directory / "cat" / "empty.png").touch()
    with pytest.raises(UsageError, match=r"(?s)2 of .*cut.jpg: .*truncated.*empty.png: not an"):
        select_subset(open_dataset(str(dataset_directory), dataset_directory), None, 0)


def test_image_modified_during_run_raises_error(dataset_directory):
    subset = select_subset(open_dataset(str(dataset_directory), dataset_directory), None, 0)
    write_image(subset.samples[0].source, 99)
    with pytest.raises(UsageError, match="changed during the run"):
        subset.encoded_image(subset.samples[0]).decode()


def test_subset_and_order_depend_only_on_seed_and_ids(write_listed_dataset, tmp_path):
    def get_stream_ids(labels, limit=8, subset_seed=0, seed=0):
        write_listed_dataset(labels)
        return get_sample_ids(select_subset(open_dataset("listed", tmp_path), limit, subset_seed).shuffle_samples(seed))

    labels = {image_index: image_index % 3 for image_index in range(20)}
    stream_ids = get_stream_ids(labels)
    assert get_stream_ids({image_index: image_index // 7 for image_index in reversed(labels)}) == stream_ids
    assert get_stream_ids(labels, seed=1) != stream_ids
    assert set(get_stream_ids(labels, seed=1)) == set(stream_ids) != set(get_stream_ids(labels, subset_seed=1))
    assert set(get_stream_ids(labels, limit=4)) < set(stream_ids)


def test_each_image_has_its_own_digest_if_image_count_exceeds_queue_size(dataset_directory, monkeypatch):
    monkeypatch.setattr("tta_bench.data.subset.MAX_QUEUED_IMAGE_COUNT", 4)
    subset = select_subset(open_dataset(str(dataset_directory), dataset_directory), None, 0)
    assert len({subset.encoded_image(sample).digest() for sample in subset.samples}) == 9


def test_image_is_checked_again_only_if_content_changed(dataset_directory, monkeypatch):
    monkeypatch.setattr("tta_bench.data.decoding.verified_digests.MIN_SAVED_DIGEST_COUNT", 2)
    dataset = open_dataset(str(dataset_directory), dataset_directory)
    first_subset = select_subset(dataset, None, 0)
    with monkeypatch.context() as patch:
        patch.setattr("tta_bench.data.decoding.encoded_image.EncodedImage.check", lambda encoded_image: 1 / 0)
        assert select_subset(dataset, None, 0) == first_subset
    (dataset_directory / "cat" / "0.png").write_text("words")
    for _ in range(2):
        with pytest.raises(UsageError, match=r"0\.png: not an image"):
            select_subset(dataset, None, 0)


def test_unwritable_digest_cache_is_ignored(dataset_directory, monkeypatch):
    monkeypatch.setattr("tta_bench.data.decoding.verified_digests.MIN_SAVED_DIGEST_COUNT", 2)
    monkeypatch.setenv("TTA_BENCH_CACHE", str(dataset_directory / "cat" / "0.png"))
    assert len(select_subset(open_dataset(str(dataset_directory), dataset_directory), None, 0).samples) == 9


def test_mixed_formats_and_non_ascii_names_are_read(tmp_path):
    images = {
        "café au lait/IMG 1.JPG": Image.new("CMYK", (8, 8), (0, 255, 255, 0)),
        "café au lait/b.WebP": Image.new("RGBA", (8, 8), "red"),
        "tea/c.PNG": Image.new("RGB", (8, 8), "red").convert("P"),
        "tea/d.tiff": Image.new("RGB", (8, 8), "red"),
    }
    for name, image in images.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        image.save(tmp_path / name)
    subset = select_subset(open_dataset(str(tmp_path), tmp_path), None, 0)
    assert sorted(get_sample_ids(subset.samples)) == sorted(images)
    for sample in subset.samples:
        assert subset.encoded_image(sample).decode().getpixel((4, 4)) == pytest.approx((255, 0, 0), abs=4)


def test_suffix_is_appended_to_dataset_name_that_equals_registered_name(dataset_directory):
    assert open_dataset(str(dataset_directory), dataset_directory).name == "animals"
    assert (
        open_dataset(str(dataset_directory.rename(dataset_directory.with_name("pets"))), dataset_directory).name
        == "pets-folder"
    )


ROWS = [("snow_leopard/2.png", "snow_leopard"), ("cat/0.png", "cat"), ("cat/3.png", "cat")]
EXPECTED_LISTING = ("cat", "snow leopard"), [("snow_leopard/2.png", 1), ("cat/0.png", 0), ("cat/3.png", 0)]


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("path,label\n", "{},{}\n"),
        ("", "{},{}\n"),
        ("\ufeffClass;File name;Notes\r\n", "{1};{0};a, b\r\n"),
        ("My photos\n\n,image_path,label\n", "7, ./{} , {} \n,,\n"),
        ('"path"\t"label"\n', '"{}"\t"{}"\n"path"\t"label"\n'),
    ],
)
@pytest.mark.parametrize("slash", ["/", "\\"])
def test_csv_dialects_give_identical_listing(dataset_directory, header, row, slash):
    text = header + "".join(row.format(file.replace("/", slash), label) for file, label in ROWS)
    (dataset_directory / "list.CSV").write_bytes(text.encode())
    assert read_listing(dataset_directory / "list.CSV") == EXPECTED_LISTING


@pytest.mark.parametrize(("disk_form", "listed_form"), [("NFD", "NFC"), ("NFC", "NFD")])
def test_csv_resolves_absolute_paths_and_either_unicode_form(dataset_directory, disk_form, listed_form):
    write_image(dataset_directory / unicodedata.normalize(disk_form, "é.png"), 0)
    text = f"path,label\n{unicodedata.normalize(listed_form, 'é.png')},a\n{dataset_directory / 'cat/0.png'},b\n"
    (dataset_directory / "list.csv").write_text(text, encoding="utf-8")
    dataset = open_dataset(str(dataset_directory / "list.csv"), dataset_directory)
    assert len(select_subset(dataset, None, 0).samples) == 2
    assert dataset.card.as_displayed


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "needs a header"),
        ("photo,kind\ncat/0.png,cat", "needs a header .* 'photo,kind'"),
        ("path,label,label\ncat/0.png,a,b", "more than one `label` column"),
        ("path,label\ncat/0.png,cat", "at least two classes"),
        ("path,label\ncat/0.png,cat\ncat/3.png,", "line 3 has no label"),
        ("path,label\ncat/0.png,cat\ncat/3.png,dog, big", "line 3 has more than 2 cells"),
        ("path,label\ncat/0.png,cat\n./cat/0.png,dog", "line 3 lists cat/0.png again, after line 2"),
        ("path,label\ncat/0.png,cat\ncat/3.png,Cat", "line 3 has the label 'Cat'"),
        ('path,label\ncat/0.png,cat\ncat/3.png,"dog\ncat/6.png,cat', "quote that is not closed"),
        ("path,label\ncat/0.png,cat\ncat/1.png,dog", r"missing 1 of the 2 images .*\n.*1.png"),
        ("path,label\ncat/0.png,cat\ncat/3.png,cat.", "Use one spelling"),
        ("path,label\ncat/0.png,cat\ncat/3.png,cat\0", "line 3 has a control character"),
        ("path,label\ncat/0.png,crème", "not UTF-8"),
    ],
)
def test_invalid_csv_is_rejected(dataset_directory, text, message):
    (dataset_directory / "list.csv").write_text(text, encoding="latin-1")
    with pytest.raises(UsageError, match=message):
        read_listing(dataset_directory / "list.csv")


def test_card_orders_and_renames_classes(dataset_directory, tmp_path):
    card = tmp_path / "zoo.yaml"
    card.write_text("images: animals\ntags: wild\nsource:\nclass_names: {snow_leopard: ounce, cat: no, sea-lion: seal}")
    dataset = open_dataset(str(card), tmp_path / "elsewhere")
    assert (dataset.name, dataset.class_names) == ("zoo", ("ounce", "no", "seal"))
    assert (dataset.samples[0].id, dataset.samples[0].label) == ("snow_leopard/2.png", 0)
    assert (dataset.card.tags, dataset.card.as_displayed) == (("wild",), True)


def test_card_maps_numeric_labels_to_same_class_names_in_both_splits(dataset_directory, tmp_path):
    (tmp_path / "cards").mkdir()
    (tmp_path / "test.csv").write_text("path,label\ncat/0.png,2\ncat/3.png,0")
    (tmp_path / "train.csv").write_text("path,label\ncat/6.png,1")
    card = tmp_path / "cards" / "zoo.yml"
    card.write_text("images: animals\nsplit: test.csv\ntrain: train.csv\nclass_names: [c, b, a]")
    test_dataset, train_dataset = (open_dataset(str(card), tmp_path, split) for split in ("test", "train"))
    assert test_dataset.class_names == train_dataset.class_names == ("c", "b", "a")
    assert [sample.label for sample in test_dataset.samples + train_dataset.samples] == [2, 0, 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image: animals", "Did you mean images"),
        ("images: plants", "is missing .*plants"),
        ("layout: csv", "needs `split`"),
        ("split: list.xlsx", "set `layout`"),
        ("template: a photo", "needs {} where"),
        ("class_names: [cat, cat]", "repeats cat"),
        ("class_names: names.yaml", "Cannot read the class names file"),
        ("images: animals\nclass_names: [cat, dog]", "classes that the card does not: sea-lion, snow_leopard"),
        ("images: animals\nsize: 10", "lists 9 images, not 10"),
    ],
)
def test_invalid_card_is_rejected(dataset_directory, tmp_path, text, message):
    (tmp_path / "zoo.yaml").write_text(text)
    with pytest.raises(UsageError, match=message):
        read_listing(tmp_path / "zoo.yaml")


def test_training_split_equals_test_split_without_split_file(dataset_directory, write_listed_dataset, tmp_path):
    for name in (str(dataset_directory), "digits"):
        assert open_dataset(name, tmp_path, "train") == open_dataset(name, tmp_path)
    write_listed_dataset({0: 0, 1: 1})
    with pytest.raises(UsageError, match="no training split"):
        open_dataset("listed", tmp_path, "train")


def test_digits_dataset_opens_without_data_root(tmp_path):
    digits = open_dataset("digits", tmp_path / "nowhere")
    assert digits.class_names == tuple("0123456789")
    assert [sample.label for sample in digits.samples[:11]] == [*range(10), 0]
    subset = select_subset(digits, 20, 0)
    assert max(np.asarray(subset.encoded_image(sample).decode()).max() for sample in subset.samples) == 255


@pytest.mark.parametrize(
    ("image", "image_format", "colour"),
    [
        (Image.new("L", (4, 4), 100), "PNG", (100, 100, 100)),
        (Image.new("I;16", (4, 4), 100 * 257), "PNG", (100, 100, 100)),
        (Image.new("CMYK", (4, 4), (0, 255, 255, 0)), "TIFF", (255, 0, 0)),
        (Image.new("RGBA", (4, 4), (9, 9, 9, 0)), "PNG", (255, 255, 255)),
    ],
)
def test_image_modes_decode_to_expected_rgb(image, image_format, colour):
    assert encode_image_file(image, image_format).decode().getpixel((0, 0)) == colour


def test_exif_orientation_is_applied_only_if_as_displayed_is_true():
    exif = Image.Exif()
    exif[0x0112] = 6
    sizes = [
        encode_image_file(make_image(0), "JPEG", as_displayed, exif=exif).decode().size
        for as_displayed in (True, False)
    ]
    assert sizes == [(40, 48), (48, 40)]


def test_split_directories_are_rejected_but_class_named_train_is_accepted(dataset_directory, tmp_path):
    for split in ("Train", "test"):
        shutil.copytree(dataset_directory, tmp_path / "zoo" / split)
    with pytest.raises(UsageError, match="contains splits rather than classes"):
        read_listing(tmp_path / "zoo")
    assert open_dataset(str(tmp_path / "zoo" / "test"), tmp_path).name == "zoo-test"
    (dataset_directory / "cat").rename(dataset_directory / "train")
    class_names, _ = read_listing(dataset_directory)
    assert "train" in class_names


@pytest.mark.parametrize(("mode", "value"), [("I;16", 4095), ("I", 255), ("I", -5), ("I", 70000)])
def test_greyscale_image_with_unknown_range_is_rejected(mode, value):
    with pytest.raises(ValueError, match="may not be 16-bit"):
        encode_image_file(Image.new(mode, (4, 4), value), "TIFF").check()
