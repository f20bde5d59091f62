"""Reading CSV files in Kaggle's and pandas's formats, with cards that map the labels to class names."""

import unicodedata

import pytest
from helpers import write_image

from tta_bench import UsageError
from tta_bench.data.dataset import open_dataset


@pytest.fixture
def read_csv_rows(tmp_path):
    """Return a function that writes `|`-separated rows to a CSV, opens the CSV and returns {sample id: class name}."""
    for index, stem in enumerate("abcd"):
        write_image(tmp_path / "train" / f"{stem}.png", index)

    def read_rows(rows, card=None, split="test"):
        (tmp_path / "labels.csv").write_text(rows.replace("|", "\n"))
        (tmp_path / "card.yaml").write_text(f"split: labels.csv\n{card}")
        dataset = open_dataset(str(tmp_path / ("card.yaml" if card else "labels.csv")), tmp_path, split)
        return {sample.id: dataset.class_names[sample.label] for sample in dataset.samples}

    return read_rows


EXPECTED_CLASS_BY_ID = {"a.png": "wren", "b.png": "heron"}


@pytest.mark.parametrize(
    "rows",
    [
        "filepaths,labels|a.png,wren|b.png,heron",
        "image_id,label|a.png,wren|b.png,heron",
        "id,breed|a,wren|b,heron",
        "name,species|a,wren|b,heron",
        "id,img_name,class id,labels|7,a.png,0,wren|8,b.png,1,heron",
        ",Filename,Label,ClassName|0,a.png,4,wren|1,b.png,2,heron",
        "path,label,split|a.png,wren,test|b.png,heron,test",
        "id,label|a,b'wren'|b,['heron']",
        """id,label|a,"('wren',)"|b,[np.str_('heron')]""",
        "id,label,class_name|a,True,wren|b,False,heron",
    ],
)
def test_csv_accepts_common_headings_and_ids_without_suffix(read_csv_rows, rows):
    assert read_csv_rows(rows) == EXPECTED_CLASS_BY_ID


@pytest.mark.parametrize(
    ("heading", "test_value", "train_value"),
    [
        ("split", "test", "train"),
        ("data set", "valid", "train"),
        ("Usage", "PublicTest", "Training"),
        ("is_valid", "True", "False"),
        ("is_training_image", "0", "1"),
    ],
)
def test_split_column_selects_rows(read_csv_rows, heading, test_value, train_value):
    rows = f"id,label,{heading}|a,wren,{test_value}|b,heron,{test_value}|c,wren,{train_value}"
    assert read_csv_rows(rows) == EXPECTED_CLASS_BY_ID
    assert read_csv_rows(rows, split="train") == {"c.png": "wren"}


def test_validation_rows_are_ignored_if_test_rows_exist(read_csv_rows):
    rows = "id,label,split|a,wren,test|b,heron,test|c,wren,val"
    assert read_csv_rows(rows) == EXPECTED_CLASS_BY_ID
    with pytest.raises(UsageError, match="no `train` rows"):
        read_csv_rows(rows, split="train")


@pytest.mark.parametrize(
    ("rows", "card"),
    [
        ("a,0.0|b,1.0", "class_names: [wren, heron]"),
        ("a,1.0|b,2.0", "class_names: {2: heron, 1: wren}"),
        ("a,1|b,2", "class_names: [wren, heron]"),
        ("a,1|b,2", "class_names: [wren, heron, owl]\nfirst_label: 1"),
        ("a,1|b,2", "class_names: [owl, wren, heron]\nfirst_label: 0"),
        ("""a,tensor(0)|b,"tensor([1.], device='cuda:0')\"""", "class_names: [wren, heron]"),
        ("a,np.int64(0)|b,[1]", "class_names: [wren, heron]"),
        ("a,True|b,False", "class_names: {True: wren, False: heron}"),
        ("a,1|b,-1", "class_names: {1: wren, -1: heron}"),
        ("a,A|b,a", "class_names: {A: wren, a: heron}"),
        ("a,NA|b,EU", "class_names: {NA: wren, EU: heron}"),
    ],
)
def test_card_maps_labels_to_class_names(read_csv_rows, rows, card):
    assert read_csv_rows(f"id,label|{rows}", card) == EXPECTED_CLASS_BY_ID


@pytest.mark.parametrize(
    ("rows", "card", "message"),
    [
        *((f"id,label|a,wren|b,{value}", None, "line 3 .* missing value") for value in ["NA", "#N/A", "nan", "#REF!"]),
        *(
            (f'id,label|a,wren|b,"{value}"', None, "line 3 has a list of labels")
            for value in ["['cat', 'dog']", "['cat' 'dog']", "[cat, dog]", "[0 1 0]", "tensor([0, 1])"]
        ),
        ("id,label|a,wren|b,[]", None, "line 3 .* missing value"),
        ("id,label|a,True|b,False", None, "are codes"),
        ("id,label|a,1|b,-1", None, "are codes"),
        ("id,label|a,A|b,a", None, "list both labels in a card's `class_names`"),
        ("id,label|a,0.0|b,1.0", None, "are codes, not class names: 0, 1"),
        ("id,label|a,1|b,2", "class_names: [wren, heron, owl]", "from 0 or from 1. Set `first_label"),
        ("id,label|a,0|b,-1", "class_names: [wren, heron]", "classes that the card does not"),
        ("id,label,split|a,wren,0|b,heron,2", None, "line 2 has '0' in the split column"),
        ("id,label,set|a,wren,test|b,heron,train|c,owl,", None, "line 4 has '' in the split column"),
        ("id,label,split|a,wren,train|b,heron,train", None, "no `test` rows"),
        ("id,breed,species|a,pug,dog|b,manx,cat", None, "more than one `breed` or `species` column"),
        (f"id,label|a,wren|{'b' * 9000},heron", None, "more than 1,024 characters"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_csv_with_invalid_or_ambiguous_values_is_rejected(read_csv_rows, rows, card, message):
    with pytest.raises(UsageError, match=message):
        read_csv_rows(rows, card)


@pytest.mark.parametrize("labels", [("B", "B-"), ("turn 90", "turn -90"), ("[old] car [red]", "tensor lamp (lit)")])
def test_signs_and_brackets_in_labels_are_kept(read_csv_rows, labels):
    assert tuple(read_csv_rows("id,label|a,{}|b,{}".format(*labels)).values()) == labels


@pytest.mark.parametrize(("name", "message"), [("test.csv", "missing 1 of the 3"), ("all.csv", "several directories")])
def test_missing_file_does_not_select_another_image_directory(tmp_path, name, message):
    for file in ["train/0", "train/1", "train/2", "test/0", "test/1"]:
        write_image(tmp_path / f"{file}.png", 0)
    (tmp_path / name).write_text("id,label\n0,cat\n1,dog\n2,dog\n")
    with pytest.raises(UsageError, match=message):
        open_dataset(str(tmp_path / name), tmp_path)


def test_card_suffix_resolves_ambiguous_id(read_csv_rows, tmp_path):
    write_image(tmp_path / "train" / "a.jpg", 0)
    with pytest.raises(UsageError, match="matches several files"):
        read_csv_rows("id,label|a,wren|b,heron")
    assert read_csv_rows("id,label|a,wren|b.png,heron", "suffix: .png") == EXPECTED_CLASS_BY_ID
    assert read_csv_rows("a,wren|b,heron", "suffix: .png") == EXPECTED_CLASS_BY_ID


@pytest.mark.parametrize("listed_form", ["NFC", "NFD"])
@pytest.mark.parametrize("listed_name", ["é.png", "é"])
def test_file_name_present_in_both_unicode_forms_is_rejected(tmp_path, listed_name, listed_form):
    for index, form in enumerate(["NFC", "NFD"]):
        write_image(tmp_path / unicodedata.normalize(form, "é.png"), index)
    if len(list(tmp_path.glob("*.png"))) == 1:
        pytest.skip("The file system treats NFC and NFD names as one file")
    write_image(tmp_path / "b.png", 2)
    text = f"path,label\n{unicodedata.normalize(listed_form, listed_name)},wren\nb.png,heron\n"
    (tmp_path / "labels.csv").write_text(text, encoding="utf-8")
    with pytest.raises(UsageError, match=r"matches several files: .* differ only in Unicode form"):
        open_dataset(str(tmp_path / "labels.csv"), tmp_path)


def test_ambiguous_image_directory_is_rejected(read_csv_rows, tmp_path):
    for stem in "ab":
        write_image(tmp_path / "masks" / f"{stem}.png", 0)
    with pytest.raises(UsageError, match="several directories: masks, train"):
        read_csv_rows("id,label|a,wren|b,heron")
    assert read_csv_rows("id,label|a,wren|b,heron", "images: train") == EXPECTED_CLASS_BY_ID
