"""Description files: matching their keys to classes, and building sentences from their entries."""

import json

import pytest
import torch
from helpers import CLASS_NAMES

from tta_bench import UsageError
from tta_bench.clip_package import clip
from tta_bench.data.card import Card, load_registered_card
from tta_bench.prompts.name_matching import match_names
from tta_bench.prompts.templates import read_descriptions
from tta_bench.runs.prompt_selection import create_class_texts
from tta_bench.testing.tiny import get_tiny_backend


@pytest.fixture
def read_entries(tmp_path):
    def read_entries(entries, class_names=None, card=None):
        (tmp_path / "p.json").write_text(json.dumps(entries))
        return read_descriptions(tmp_path / "p.json", class_names or list(entries), card)

    return read_entries


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("sea-lion", "Sea Lion"),
        ("Pushups", "Push Ups"),
        ("creme brulee", "CrèmeBrûlée"),
        ("farm buildings", "farm building"),
        ("butterfly", "butterflies"),
        ("box", "boxes"),
        ("potter's wheel", "potters wheel"),
        ("Pond or Pool", "pool or pond"),
        ("indoor market", "market (indoor)"),
        ("indoor market", "market/indoor"),
        ("horse head", "head of a horse"),
        ("1999 Acme G/T Coupe", "Acme GT Coupe 1999"),
        ("pluto", "pluto (cartoon dog)"),
        ("tench", "tench, Tinca tinca"),
        ("Highway or Road", "Highway"),
        ("house wren", "017.House_Wren"),
        ("newt", "eft"),
    ],
)
def test_class_name_matches_differently_spelled_key(name, key):
    assert match_names([name, "zebra"], ["okapi", "zebra", key]) == {name: key, "zebra": "zebra"}


@pytest.mark.parametrize(
    ("names", "keys"),
    [
        (["fox"], ["wolf"]),
        (["sled dog"], ["dog sled"]),
        (["lion"], ["sea lion"]),
        (["moose"], ["mouse"]),
        (["737-300"], ["737-400"]),
        (["version 1.5"], ["version 15"]),
        (["Audi TT"], ["Audi TTS"]),
        (["c++"], ["c"]),
        (["vitamin a"], ["vitamin (b)"]),
        (["ripe"], ["not ripe"]),
        (["market (indoor)"], ["market (outdoor)"]),
        (["crane"], ["crane (bird)", "crane (machine)"]),
        (["pond", "pool"], ["pond or pool"]),
        (["かき"], ["かぎ"]),
    ],
)
def test_different_or_ambiguous_key_is_not_matched(names, keys):
    assert match_names(names, keys) == {}


def test_keys_with_non_consecutive_indices_are_matched():
    assert match_names(["cat", "dog"], ["12_cat", "45_dog"]) == {"cat": "12_cat", "dog": "45_dog"}


def test_exact_match_takes_precedence(read_entries):
    assert match_names(["glass", "eye glasses", "bench"], ["benches", "bench"]) == {"bench": "bench"}
    entries = {"Cardigan": "{}, a dog.", "cardigan": "{}, a sweater."}
    assert read_entries(entries).descriptions == (("Cardigan, a dog.",), ("cardigan, a sweater.",))


def test_inexact_matches_and_unused_keys_are_reported(read_entries, caplog):
    read_entries({"cats": "a {}.", "dog": "a {}."}, ["cat", "dog"])
    assert "1 of 2 classes to keys with other spellings: 'cat' = 'cats'" in caplog.text
    entries = dict.fromkeys(["cat", *"uvwxyz", "arctic fox"], "a {}.")
    with pytest.raises(UsageError, match=r"no entry for: red fox\. Unused keys: 'arctic fox', 'u'"):
        read_entries(entries, ["cat", "red fox"])


@pytest.mark.parametrize("dataset", ["imagenet", "imagenet-a", "imagenet-r"])
@pytest.mark.parametrize("key_type", ["wordnet name", "id"])
def test_imagenet_classes_match_entries_by_wordnet_name_or_id(read_entries, dataset, key_type):
    wordnet_names = {"n01631663": "eft", "n03710637": "maillot", "n04008634": "projectile", "n04355933": "sunglass"}
    keys = load_registered_card("imagenet").names | wordnet_names
    entries = {class_id if key_type == "id" else key: f"{{}} {class_id}" for class_id, key in keys.items()}
    card = load_registered_card(dataset)
    expected = tuple((f"{name} {class_id}",) for class_id, name in card.names.items())
    assert read_entries(entries, list(card.names.values()), card).descriptions == expected


def test_class_name_is_prepended_to_traits(read_entries, caplog):
    entries = {
        "heron": ["long legs", "a wading bird", "often stands still", "heron plumes", "{} in flight"],
        "owl": ["round face.", "It hunts at night.", "used in falconry", "talons"],
    }
    heron_sentences, owl_sentences = read_entries(entries).descriptions
    assert heron_sentences == (
        "heron, which has long legs",
        "heron, which is a wading bird",
        "heron, which often stands still",
        "heron, which has heron plumes",
        "heron in flight",
    )
    assert owl_sentences[:3] == (
        "owl, which has round face.",
        "owl: It hunts at night.",
        "owl, which is used in falconry",
    )
    assert "added the class name to 8 of 9" in caplog.text


def test_sentences_and_verbatim_entries_are_unchanged(read_entries):
    entries = {"heron": ["Herons wade", "This bird eats fish."], "owl": ["An owl hoots.", "talons"]}
    expected = (("Herons wade", "This bird eats fish."), ("An owl hoots.", "owl, which has talons"))
    assert read_entries(entries).descriptions == expected
    assert read_entries({"heron": {"verbatim": ["long legs"]}}).descriptions == (("long legs",),)


@pytest.mark.parametrize("placeholder", ["{c}", "{class_name}", "{0}", "{{label}}", "%s", "%(name)s"])
def test_named_placeholder_is_replaced_with_the_class_name(read_entries, placeholder):
    entries = {"cat": f"a photo of a {placeholder}.", "dog": f"{placeholder} beside a {placeholder}"}
    assert read_entries(entries).descriptions == (("a photo of a cat.",), ("dog beside a dog",))


def test_braces_and_percent_signs_in_text_are_not_placeholders(read_entries):
    entries = {
        "cat": ["A cat in set{x}.", "A cat, 100%s and 5%shade.", "A cat:\nprint('%s')."],
        "dog": "a {} in {braces}.",
    }
    assert read_entries(entries).descriptions == (tuple(entries["cat"]), ("a dog in {braces}.",))


def test_different_placeholders_in_one_description_are_rejected(read_entries):
    with pytest.raises(UsageError, match=r"'cat' has several placeholders: \{article\}, \{c\}"):
        read_entries({"cat": "a photo of {article} {c}."})


def test_class_name_is_prepended_if_no_sentence_of_the_class_contains_it(read_entries, caplog):
    entries = {
        "cat": ["A cat purrs.", "The cat sleeps.", "It has whiskers."],
        "dog": ["Has a wagging tail.", "The animal barks.", "floppy ears."],
        "snow leopard": ["Lives in snow."],
    }
    assert read_entries(entries).descriptions == (
        tuple(entries["cat"]),
        ("dog: Has a wagging tail.", "dog: The animal barks.", "dog, which has floppy ears."),
        ("snow leopard: Lives in snow.",),
    )
    assert "added the class name to 4 of 7" in caplog.text


def test_captions_and_sentences_with_partial_class_names_are_unchanged(read_entries, caplog):
    entries = {
        "forest": "a satellite photo of a forest.",
        "Acme Roadster 2.5 Coupe 2009": "The Acme Roadster Coupe 2009 is fast.",
        "throwing ball (not baseball or football)": "Throwing a ball takes one arm.",
        "lake": "A lake is calm.",
        "St. Bernard": "Saint Bernards are large.",
        "river": "a band of water that winds through land.",
    }
    assert read_entries(entries).descriptions == tuple((text,) for text in entries.values())
    assert "captions of river are encoded without the class name" in caplog.text


@pytest.mark.parametrize("entry", [[], "", [" "], None])
def test_empty_entry_uses_the_template(read_entries, caplog, entry):
    card = Card(template="a map of {}.", default_template="dataset")
    assert read_entries({"bay": entry, "hill": ["a {}.", ""]}, card=card).descriptions == (
        ("a map of bay.",),
        ("a hill.",),
    )
    assert "no description of bay" in caplog.text


def test_long_description_is_truncated_as_clip_does(read_entries, caplog):
    long_text = "a cat" + " that sleeps" * 50
    prompts = read_entries({"cat": long_text, "dog": "a dog" + " x" * 73})
    sentences = create_class_texts(prompts, ("cat", "dog"), get_tiny_backend().info).sentences
    assert torch.tensor(sentences[0]).equal(clip.tokenize(long_text, truncate=True).long())
    assert "truncated 1 of its descriptions to CLIP's limit of 77 tokens, for cat." in caplog.text


def test_traits_and_equivalent_full_sentences_give_equal_metrics(run, tmp_path):
    (tmp_path / "a.json").write_text(json.dumps({name: ["whiskers"] for name in CLASS_NAMES}))
    (tmp_path / "b.json").write_text(json.dumps({name: ["{}, which has whiskers"] for name in CLASS_NAMES}))
    trait_result, sentence_result = run(
        [{"name": "zeroshot", "prompts": tmp_path / name} for name in ("a.json", "b.json")]
    )
    assert (trait_result.accuracy, trait_result.ece) == (sentence_result.accuracy, sentence_result.ece)
