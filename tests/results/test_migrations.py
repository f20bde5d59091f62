"""Reading a format 1 result preserves its fields and adds the fields of format 2."""

import json
from pathlib import Path

import pytest

from tta_bench.results.store import read_result

PUBLISHED_RESULTS = sorted((Path(__file__).parents[2] / "leaderboard" / "results").glob("*/*/result.json"))


def test_published_results_keep_every_stored_field():
    assert PUBLISHED_RESULTS
    for path in PUBLISHED_RESULTS:
        stored_fields, migrated_fields = json.loads(path.read_text("utf-8")), read_result(path).model_dump(mode="json")
        assert migrated_fields["format_version"] == 2
        for fields in (stored_fields, migrated_fields):
            del fields["format_version"], fields["identity"]["source"], fields["identity"]["files"]
            fields["identity"].setdefault("uneven", None)
            fields["identity"].setdefault("supplied_embeddings", False)
        assert stored_fields.items() <= migrated_fields.items()


@pytest.mark.parametrize(
    "settings", [{}, {"order": "dirichlet", "concentration": 0.5, "few_classes": 2, "limit": 4, "subset_seed": 3}]
)
def test_format_1_result_migrates_to_the_result_of_a_new_run(run, settings):
    (result,) = run("zeroshot", **settings)
    stored_fields = result.model_dump(
        mode="json", exclude={"stream", "backbone_spec", "domain_accuracy", "balanced_accuracy"}
    )
    (result.folder / "result.json").write_text(json.dumps(stored_fields | {"format_version": 1}))
    assert read_result(result.folder / "result.json") == result
