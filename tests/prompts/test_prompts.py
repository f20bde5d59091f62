import json

import naive
import pytest
from helpers import CLASS_NAMES, read_predictions
from PIL import Image
from torch.nn.functional import normalize

from tta_bench import UsageError
from tta_bench.data.card import load_registered_card
from tta_bench.prompts.templates import read_descriptions, select_templates

EXPECTED_DESCRIPTIONS = (("a pet.", "a cat, asleep."), ("a seal's cousin.",), ("a crème coat.",))
JSON_TEXT = json.dumps(dict(zip(CLASS_NAMES, EXPECTED_DESCRIPTIONS, strict=True)), indent="\t", ensure_ascii=False)
YAML_TEXT = "Snow_Leopard: a crème coat.\n\ncat:\n- a pet.\n- a {}, asleep.\nsea-lion: [a seal's cousin.]\nno: unused\n"


@pytest.mark.parametrize(("name", "text"), [("p.JSON", JSON_TEXT), ("p.yaml", YAML_TEXT)])
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_prompts_file_is_read_in_any_encoding_and_line_ending(tmp_path, name, text, encoding, newline):
    (tmp_path / name).write_text(text, encoding=encoding, newline=newline)
    assert read_descriptions(tmp_path / name, CLASS_NAMES).descriptions == EXPECTED_DESCRIPTIONS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cat: a\n", "no entry for: 010"),
        ("cat: a\n010: b\ncat: c\n", "'cat' appears 2 times"),
        ("cat: a\n010: b\nCAT: c\n", "two spellings"),
        ("cat: [[a]]\n010: b\n", "'cat' needs a description"),
        ("cat:\n- note: soft\n010: b\n", "put quotes around"),
        ("- cat\n", "name: value"),
        ("cat: [a\n", "is not valid"),
    ],
)
def test_invalid_prompts_file_reports_the_cause(tmp_path, text, message):
    (tmp_path / "p.yaml").write_text(text)
    with pytest.raises(UsageError, match=message):
        read_descriptions(tmp_path / "p.yaml", ["cat", "010"])


@pytest.mark.parametrize(
    ("dataset", "choice", "first_template", "template_count"),
    [
        ("eurosat", None, "a photo of a {}.", 1),
        ("eurosat", "dataset", "a centered satellite photo of {}.", 1),
        ("eurosat", "ensemble", "itap of a {}.", 7),
        ("digits", None, 'a photo of the number: "{}".', 1),
        ("digits", "{a} {}", "{a} {}", 1),
    ],
)
def test_template_choice_selects_the_expected_templates(dataset, choice, first_template, template_count):
    templates = select_templates(choice, load_registered_card(dataset)).templates
    assert (templates[0], len(templates)) == (first_template, template_count)


def test_zero_shot_predictions_match_the_reference_with_a_custom_template(
    run, reference_model, dataset_directory, tmp_path
):
    (result,) = run("zeroshot", template="a sketch of a {}.", out=tmp_path)
    class_embeddings = naive.embed_sentences(reference_model, [f"a sketch of a {name}." for name in CLASS_NAMES])
    for row in read_predictions(tmp_path, result):
        pixels = naive.clip.clip._transform(32)(Image.open(dataset_directory / row["id"]))[None]
        probabilities = (30 * normalize(reference_model.encode_image(pixels)) @ class_embeddings.T).softmax(1)[0]
        assert int(row["prediction"]) == probabilities.argmax()
        assert float(row["confidence"]) == pytest.approx(probabilities.max().item(), abs=1e-5)
        assert CLASS_NAMES[int(row["label"])] == row["id"].split("/")[0].replace("_", " ")


def test_prompt_settings_apply_where_supported_and_log_warning_otherwise(run, tmp_path, caplog):
    (tmp_path / "p.yaml").write_text(YAML_TEXT, encoding="utf-8")
    methods = ["zeroshot", "b2tpt-fast:population=4,predict=coc", "tpt:views=2", "zeroshot:template=a {}, a pet."]
    default_results, ensemble_results = run(methods), run(methods, template="ensemble")
    description_results = run(methods, prompts=tmp_path / "p.yaml")

    def find_ece_changes(results):
        return [result.ece != baseline.ece for result, baseline in zip(results, default_results, strict=True)]

    assert find_ece_changes(ensemble_results) == [True, True, True, False]
    assert find_ece_changes(description_results) == [True, True, False, False]
    assert [result.prompts for result in description_results] == ["p.yaml", "p.yaml", "single", "a {}, a pet."]
    assert "tpt tunes a template's words" in caplog.text
