"""The method contract: the properties that the harness relies on.

Each clause checks one property, and passes if the property does not apply to the method's protocol.
"""

from collections.abc import Callable
from typing import Any

import torch

from ..model.queries import Queries
from ..runs.resume import Progress, load_progress, save_progress
from .samples import STREAM_LENGTH
from .tiny import create_scratch_directory
from .trial import MethodTester, create_small_method_entry

Clause = Callable[[MethodTester], None]
IMAGE_SEEDS = range(STREAM_LENGTH)


def check_contract(method: object, clause: Clause | None = None, /, **options: Any) -> None:
    """Raise `AssertionError` if `method` violates `clause`, or by default any clause in `CONTRACT`.

    `method` takes any form that `evaluate` accepts, and `options` are its options. The method's exceptions propagate.
    """
    with create_scratch_directory() as directory:
        tester = MethodTester.from_entry(create_small_method_entry(method, options), directory)
        for check_clause in [clause] if clause else CONTRACT:
            check_clause(tester)


def check_determinism(tester: MethodTester) -> None:
    _require_condition(
        tester.predict_stream(IMAGE_SEEDS) == tester.predict_stream(IMAGE_SEEDS),
        "gave different predictions in two runs with the same seed. Draw random numbers from "
        "`task.generator(purpose)`, and keep no state on the class.",
    )


def check_label_independence(tester: MethodTester) -> None:
    labels = [seed % 3 for seed in IMAGE_SEEDS]
    changed_labels = [(label + 1 + seed // 3 % 2) % 3 for seed, label in enumerate(labels)]
    _require_condition(
        tester.evaluate_with_labels(labels) == tester.evaluate_with_labels(changed_labels),
        "gave different predictions when only the labels changed.",
    )


def check_query_count(tester: MethodTester) -> None:
    tester.predict_stream(IMAGE_SEEDS, queries := Queries())
    _require_condition(
        queries.images >= len(IMAGE_SEEDS),
        f"predicted {len(IMAGE_SEEDS)} images with {queries.images} counted queries. Encode images through `model`.",
    )
    expected_query_count = tester.spec.cls.expected_queries(tester.spec.config, len(IMAGE_SEEDS))
    _require_condition(
        expected_query_count in (None, queries.images),
        f"made {queries.images} image queries, but `expected_queries` returns {expected_query_count}.",
    )


def check_episodic_independence(tester: MethodTester) -> None:
    if tester.open_session().method.protocol == "episodic":
        seeds = _get_partial_batch_seeds(tester)
        expected_predictions = tester.predict_stream(seeds).items()
        _require_condition(
            all(
                tester.predict_stream(subset).items() <= expected_predictions
                for subset in (seeds[1:2], seeds[::-1][:5])
            ),
            "is episodic, but an image's prediction depends on the other images. Declare it `online`, or process "
            "each image separately. The comparison is bitwise, and a matrix product's rounding depends on its shape.",
        )


def check_sequential_batch_invariance(tester: MethodTester) -> None:
    if tester.spec.cls.sequential:
        single_batch_session, split_session = tester.open_session(), tester.open_session()
        split_logits = [
            tester.predict_logits(split_session, seeds)
            for seeds in (IMAGE_SEEDS[:1], IMAGE_SEEDS[1:6], IMAGE_SEEDS[6:])
        ]
        _require_condition(
            torch.equal(torch.cat(split_logits), tester.predict_logits(single_batch_session, IMAGE_SEEDS)),
            "is sequential, but its predictions depend on the batch boundaries. Process one image at a time.",
        )


def check_single_image_batch(tester: MethodTester) -> None:
    tester.predict_stream(_get_partial_batch_seeds(tester))  # The session rejects NaN and logits of the wrong shape.


def check_state_restoration(tester: MethodTester) -> None:
    original_session, restored_session = tester.open_session(), tester.open_session()
    if original_session.method.protocol != "whole-set":
        tester.predict_logits(original_session, IMAGE_SEEDS[:4])
        save_progress(tester.directory, Progress(replaces=None), original_session.method.state())
        saved_progress = load_progress(tester.directory, None, torch.device("cpu"))
        assert saved_progress
        restored_session.method.restore(saved_progress.state)
        _require_condition(
            torch.equal(
                tester.predict_logits(original_session, IMAGE_SEEDS[4:8]),
                tester.predict_logits(restored_session, IMAGE_SEEDS[4:8]),
            ),
            "gave different predictions after `restore(state())`. Implement both for all of its adapted state.",
        )


CONTRACT: list[Clause] = [
    check_determinism,
    check_label_independence,
    check_query_count,
    check_episodic_independence,
    check_sequential_batch_invariance,
    check_single_image_batch,
    check_state_restoration,
]
"""The clauses. Pass one to `check_contract` to make each clause a separate test."""


def _get_partial_batch_seeds(tester: MethodTester) -> range:
    """Return image seeds for two full batches and a final batch of one image."""
    return range(2 * tester.open_session().batch_size + 1)


def _require_condition(condition: bool, violation: str) -> None:
    if not condition:
        raise AssertionError(f"The method {violation}")
