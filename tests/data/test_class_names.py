"""Converting labels to class names, and leaving labels unchanged if they are already class names."""

import json
import logging

import pytest
from helpers import write_image

from tta_bench import UsageError
from tta_bench.data.card import load_registered_card
from tta_bench.data.class_lists import read_class_entries
from tta_bench.data.class_names import derive_class_names, find_codes, normalize_class_name
from tta_bench.data.dataset import open_dataset
from tta_bench.data.unlabelled import deduplicate_class_names, open_unlabelled_dataset


def write_class_directories(root, labels):
    for index, label in enumerate(labels):
        write_image(root / label / "0.png", index)
    return root


def open_dataset_at(path):
    return open_dataset(str(path), path.parent)


@pytest.mark.parametrize(
    "template",
    [
        *("{index:03d}.{name}", "{index:02d}_{name}", "{index}_{name}", "{index}-{name}", "{index} {name}"),
        *("{index}. {name}", "{index} - {name}", "({index}) {name}", "{index:03d}{name}", "{index}{name}"),
        *("c{index}_{name}", "class_{index}_{name}", "n9000000{index}-{name}", "{name}_n9000000{index}"),
        *("{name}_{index:03d}", "{name} ({index})", "{index}7 - {name}", "{index} {index:03d}.{name}"),
    ],
)
@pytest.mark.parametrize("names", [["heron", "snow_goose", "wren"], ["heron", "snow goose", "wren"]])
def test_indices_and_wordnet_ids_are_removed_from_labels(template, names):
    labels = [template.format(index=index, name=name) for index, name in enumerate(names, 1)]
    assert derive_class_names(labels) == ["heron", "snow goose", "wren"]


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ("5_dollar_bill|10_euro_note|100_yen_coin", "5 dollar bill|10 euro note|100 yen coin"),
        ("3_of_clubs|4_of_hearts|5_of_spades", "3 of clubs|4 of hearts|5 of spades"),
        ("1_day|2_night", "day|night"),
        ("1_door|2_wheel|3_seat", "door|wheel|seat"),
        ("|".join(f"{7 * index + 5}_{name}" for index, name in enumerate("abcdefghij")), "|".join("abcdefghij")),
        ("AnnualCrop|Forest|SeaLake", "Annual Crop|Forest|Sea Lake"),
        ("TVMonitor|goldenRetriever|MacAndCheese|iPod", "TV Monitor|golden Retriever|Mac And Cheese|iPod"),
        ("Tomato___Early_blight|Tomato__YellowLeaf_Curl", "Tomato Early blight|Tomato Yellow Leaf Curl"),
        ("03_golden-retriever|04_pug|05_t-shirt", "golden retriever|pug|t-shirt"),
        ("golden-retriever|pug|sea-lion", "golden retriever|pug|sea lion"),
        ("001.Black_footed_Albatross|other|more", "Black footed Albatross|other|more"),
        ("001.ak47|002.3D_printer|110.747_jet", "ak47|3D printer|747 jet"),
        ("n01440764|n02085620-Chihuahua|n01443537 carp, Carassius auratus", "tench|Chihuahua|carp"),
        ("n02012849-crane|n03126707-crane", "crane bird|construction crane"),
    ],
)
def test_derive_class_names_removes_indices_and_separates_words(labels, expected):
    assert derive_class_names(labels.split("|")) == expected.split("|")


@pytest.mark.parametrize(
    "names",
    [
        "707-320|iPod|McDonald's|3D printer|747 jet|YouTube|Coca-Cola",
        "iPod|eBay|McDonald's|MacBook|T-shirt",
        "737 MAX|747 jet|787 Dreamliner",
        "707-320|727-200|737-200",
        "A310|A318|A320",
        "1 finger|2 fingers|3 fingers",
        "1 cent|2 cent|1 euro|2 euro",
        "0.5 litre|1.5 litre|2.5 kg",
        "0-2 years|3-9 years|10-19 months",
        "1st place|2nd prize|3rd floor",
        "2012 Acura|2007 BMW|2009 Ford",
        "stage 1|stage 2|stage 3",
        "2-door coupe|4-door sedan|7-seat van",
        "1 day|2 weeks|3 months",
        "B|B-|B+",
    ],
)
def test_class_names_with_numbers_or_mixed_case_are_unchanged(names):
    assert derive_class_names(names.split("|")) == names.split("|")
    assert find_codes(names.split("|")) == []


@pytest.mark.parametrize("benchmark", ["aircraft", "cars", "flowers102", "imagenet", "dtd"])
def test_class_names_of_bundled_cards_are_unchanged(benchmark):
    names = list(load_registered_card(benchmark).names.values())
    assert derive_class_names(names) == names
    assert find_codes(names) == []


def test_normalize_class_name_removes_only_unambiguous_indices_and_wordnet_ids():
    labels = ["001.Snow_Goose", "n02085620-Chihuahua", "SeaLake", "747 jet", "707-320", "n02085620"]
    expected = ["Snow Goose", "Chihuahua", "Sea Lake", "747 jet", "707-320", "n02085620"]
    assert list(map(normalize_class_name, labels)) == expected


def test_directory_names_are_converted_and_logged(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    dataset = open_dataset_at(write_class_directories(tmp_path / "birds", ["01.SnowGoose", "02.wren"]))
    assert dataset.class_names == ("Snow Goose", "wren")
    assert [sample.id for sample in dataset.samples] == ["01.SnowGoose/0.png", "02.wren/0.png"]
    assert "'01.SnowGoose' as 'Snow Goose'" in caplog.text


@pytest.mark.parametrize(
    "labels",
    [
        "0 1 2",
        "0 1 2 3 4 5 6 7 8 9",
        "001 002",
        "c0 c1 c2",
        "pet_1 pet_2",
        "class_3 class_8",
        "n99999999 cat",
        "1 2 other",
        "False True",
        "no yes",
    ],
)
def test_labels_without_descriptive_names_are_rejected_unless_listed_in_card(tmp_path, labels):
    root = write_class_directories(tmp_path / "coded", labels.split())
    with pytest.raises(UsageError, match=r"are codes.*`images: coded` and `class_names`"):
        open_dataset_at(root)
    (tmp_path / "card.yaml").write_text(json.dumps({"images": "coded", "class_names": labels.split()}))
    assert open_dataset_at(tmp_path / "card.yaml").class_names == tuple(
        label.replace("_", " ") for label in labels.split()
    )


@pytest.mark.parametrize("labels", ["sea_lion|Sea lion", "SeaLion|sea-lion", "01_cat|02_cat", "1_cat|2_Cat|3_dog"])
def test_colliding_names_are_rejected(tmp_path, labels):
    with pytest.raises(UsageError, match="equal after normalization"):
        open_dataset_at(write_class_directories(tmp_path / "animals", labels.split("|")))


@pytest.mark.parametrize("labels", ["12_cat|45_dog|78_bird", "3-Musketeers|7-Eleven", "1 apple|2 pears|3 plums"])
def test_leading_numbers_that_may_be_indices_or_part_of_names_are_rejected(tmp_path, labels):
    with pytest.raises(UsageError, match=r"may be indices.*`images: numbered` and `class_names`"):
        open_dataset_at(write_class_directories(tmp_path / "numbered", labels.split("|")))
    with pytest.raises(UsageError, match="may be indices"):
        deduplicate_class_names(labels.split("|"))


@pytest.mark.parametrize("names", [["dog", "cat"], ["45 dog", "12 cat"]])
def test_card_class_names_match_directories_with_ambiguous_leading_numbers(tmp_path, names):
    write_class_directories(tmp_path / "numbered", ["12_cat", "45_dog"])
    (tmp_path / "card.yaml").write_text(json.dumps({"images": "numbered", "class_names": names}))
    dataset = open_dataset_at(tmp_path / "card.yaml")
    assert [dataset.class_names[sample.label] for sample in dataset.samples] == names
    assert [sample.source.parent.name for sample in dataset.samples] == ["45_dog", "12_cat"]


def test_imagenet_homonyms_stay_separate_classes(tmp_path):
    assert (
        open_dataset_at(write_class_directories(tmp_path / "arms", ["n03773504", "n04008634"])).class_names
        == ("missile",) * 2
    )


CLASS_INDEX_JSON = json.dumps({"1": ["n00000001", "snow_goose"], "0": ["n00000002", "wren"]})


@pytest.mark.parametrize(
    ("file_name", "text", "directories"),
    [
        ("index.json", CLASS_INDEX_JSON, "n00000002 n00000001"),
        ("index.json", CLASS_INDEX_JSON, "0 1"),
        ("index.json", CLASS_INDEX_JSON, "wren snow_goose"),
        ("list.json", '["wren", "snow goose"]', "0 1"),
        ("class_to_idx.json", '{"snow_goose": 1, "wren": 0}', "000 001"),
        ("names.txt", "wren\n\nsnow goose\n", "1 2"),
        ("names.txt", "1 001.wren\n2 002.snow_goose\n", "001.wren 002.snow_goose"),
        ("names.txt", "1: wren\n0: snow goose\n", "1 0"),
        ("names.txt", "n00000002\twren, jenny wren\nn00000001\tsnow goose\n", "n00000002 n00000001"),
    ],
)
def test_class_names_file_is_read_in_each_format(tmp_path, file_name, text, directories):
    write_class_directories(tmp_path / "birds", directories.split())
    (tmp_path / file_name).write_text(text)
    (tmp_path / "card.yaml").write_text(f"images: birds\nclass_names: {file_name}")
    dataset = open_dataset_at(tmp_path / "card.yaml")
    names = {sample.source.parent.name: dataset.class_names[sample.label] for sample in dataset.samples}
    assert names == dict(zip(directories.split(), ["wren", "snow goose"], strict=True))


def test_malformed_class_names_file_gives_short_error(tmp_path):
    (tmp_path / "names.json").write_text(json.dumps({f"k{index}": [index] for index in range(1000)}))
    (tmp_path / "card.yaml").write_text("class_names: names.json")
    with pytest.raises(UsageError, match="k0") as error:
        open_dataset_at(tmp_path / "card.yaml")
    assert len(str(error.value)) < 500


def test_unlabelled_class_list_is_converted_and_deduplicated(dataset_directory, tmp_path, caplog):
    (tmp_path / "names.txt").write_text("0 crane\n1 SnowGoose\n2 crane\n3 Cardigan\n4 cardigan\n")
    entries = deduplicate_class_names(read_class_entries(tmp_path / "names.txt"))
    assert entries == ["0 crane", "1 SnowGoose", "3 Cardigan"]
    assert open_unlabelled_dataset(dataset_directory, entries).class_names == ("crane", "Snow Goose", "Cardigan")
    assert "2 crane, 4 cardigan" in caplog.text


def test_unlabelled_class_list_accepts_numbers_but_rejects_placeholder_names():
    assert deduplicate_class_names(["737", "747"]) == ["737", "747"]
    with pytest.raises(UsageError, match="are codes"):
        deduplicate_class_names(["class_0", "class_1"])
