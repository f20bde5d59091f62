"""Each entry of a dataset directory is either read as an image, ignored as a system file, or reported by name."""

import shutil

import pillow_heif
import pytest
from helpers import make_image, write_image

from tta_bench import UsageError
from tta_bench.data.dataset import open_dataset
from tta_bench.data.subset import select_subset
from tta_bench.data.unlabelled import open_unlabelled_dataset


@pytest.fixture(params=["labelled", "unlabelled"])
def open_directory(request):
    if request.param == "labelled":
        return lambda path: open_dataset(str(path), path)
    return lambda path: open_unlabelled_dataset(path, ["cat", "dog"])


@pytest.mark.parametrize(
    ("name", "image_format"),
    [("a.tga", "TGA"), ("a.jpg_large", "JPEG"), ("a", "PNG"), (".a.png", "PNG"), ("a.pcx", "PCX"), ("a.txt", "GIF")],
)
def test_image_is_read_regardless_of_file_name(dataset_directory, open_directory, caplog, name, image_format):
    make_image(50).save(dataset_directory / "cat" / name, image_format)
    assert f"cat/{name}" in [sample.id for sample in select_subset(open_directory(dataset_directory), None, 0).samples]
    assert not caplog.text


def test_heic_image_without_suffix_is_read(dataset_directory, open_directory):
    pillow_heif.from_pillow(make_image(50)).save(dataset_directory / "cat" / "IMG_1")
    assert "cat/IMG_1" in [sample.id for sample in select_subset(open_directory(dataset_directory), None, 0).samples]


@pytest.mark.parametrize("name", ["dog", "cat/more", "cat/a.png"])
def test_dangling_symlink_error_includes_path(dataset_directory, open_directory, name):
    (dataset_directory / name).symlink_to("unmounted")
    with pytest.raises(UsageError, match=f"{name}: a link to unmounted"):
        open_directory(dataset_directory)


@pytest.mark.parametrize("name", ["a.dng", "a.NEF", "a.dcm", ".a.jpg.icloud"])
def test_unsupported_image_error_includes_file_name(dataset_directory, open_directory, name):
    make_image(0).save(dataset_directory / "cat" / name, "TIFF")
    with pytest.raises(UsageError, match=name):
        open_directory(dataset_directory)


def test_skipped_entries_are_logged_except_system_files(dataset_directory, open_directory, caplog):
    skipped_paths = ["notes.txt", "cat/0.xmp", "cat/0.CR2", "cat/clip.mp4", "cat/empty"]
    for name in [*skipped_paths, *(f"cat/{index}.xml" for index in range(30)), "cat/Thumbs.db", "cat/._0.png"]:
        (dataset_directory / name).write_text("")
    shutil.copy(dataset_directory / "cat/0.png", dataset_directory / "cat/0.png.bak")
    write_image(dataset_directory / ".rejected/0.png", 0)
    assert len(open_directory(dataset_directory).samples) == 9
    assert "Skipping 37 entries" in caplog.text
    assert all(name in caplog.text for name in [*skipped_paths, "cat/0.xml", "cat/0.png.bak", ".rejected"])


@pytest.mark.parametrize(
    "directory_paths",
    [
        "training_set test_set",
        "seg_train seg_test seg_pred",
        "Train2017 Val2017",
        "train test1",
        "trainset testset",
        "TrainImages valid",
        "trainA testA",
        "art/cat art/dog art/fox photo/cat photo/dog photo/fox",
        "cat/train cat/test dog/train",
        "train/cat train/dog single_prediction",
        "seg_train/seg_train/cat seg_train/seg_train/dog seg_pred/seg_pred",
        "Training/cat Training/dog Test_Final/cat Test_Final/dog",
        "art/cat art/dog photo/Cat photo/Dog",
        "art/cat art/dog art/fox art/owl photo/cat photo/dog photo/fox",
        "amazon/images/bike amazon/images/mug dslr/images/bike dslr/images/mug",
        "mnist/0 mnist/1 mnist/2 svhn/0 svhn/1 svhn/2",
    ],
)
def test_split_and_domain_directories_are_rejected(tmp_path, directory_paths):
    for directory_path in directory_paths.split():
        write_image(tmp_path / "data" / directory_path / "0.png", 0)
    with pytest.raises(UsageError, match=r"(contains|mixes) (splits|domains)"):
        open_dataset(str(tmp_path / "data"), tmp_path)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ("sick/a healthy/a cells/sick/a cells/healthy/a", "second copy of the classes healthy, sick"),
        ("flu/images/a flu/masks/a well/images/a well/masks/a", "masks, .*: flu/masks, well/masks"),
        ("images/a annotations/a", "masks, .*: annotations"),
        ("benign/a benign/a_mask malignant/b", "masks, .*: benign/a_mask.png"),
    ],
)
def test_duplicate_trees_and_masks_are_rejected(tmp_path, files, message):
    for file in files.split():
        write_image(tmp_path / "data" / f"{file}.png", 0)
    with pytest.raises(UsageError, match=message):
        open_dataset(str(tmp_path / "data"), tmp_path)


@pytest.mark.parametrize(
    "directory_paths",
    [
        "cat/images dog/images train/images",
        "bus/coach bus/tram car/sedan car/coupe train/steam train/diesel",
        "run/clip_1 run/clip_2 run/clip_3 run/clip_4 walk/clip_1 walk/clip_2 walk/clip_3",
        "apple/orange apple/red orange",
        "mask no_mask",
        " ".join(f"{directory_path}/{view}" for directory_path in "abcdefghi" for view in ("front", "side")),
    ],
)
def test_classes_with_subdirectories_are_read(tmp_path, directory_paths):
    for directory_path in directory_paths.split():
        write_image(tmp_path / "data" / directory_path / "0.png", 0)
    dataset = open_dataset(str(tmp_path / "data"), tmp_path)
    assert len(dataset.samples) == len(directory_paths.split())
    assert len(dataset.class_names) == len(
        {directory_path.partition("/")[0] for directory_path in directory_paths.split()}
    )


def test_class_names_containing_split_names_are_accepted(tmp_path):
    names = ("bullet train", "test tube", "train", "train station")
    for name in names:
        write_image(tmp_path / "data" / name / "0.png", 0)
    assert open_dataset(str(tmp_path / "data"), tmp_path).class_names == names


def test_classes_are_found_in_subdirectory_with_same_name_as_root(dataset_directory, tmp_path):
    expected = open_dataset(str(dataset_directory), tmp_path).class_names
    (tmp_path / "seg_test").mkdir()
    dataset_directory.rename(tmp_path / "seg_test" / "seg_test")
    assert open_dataset(str(tmp_path / "seg_test"), tmp_path).class_names == expected
