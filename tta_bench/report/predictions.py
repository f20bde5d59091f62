"""Reading the predictions of several runs, which must cover the same images."""

import logging

from ..errors import UsageError
from ..results.predictions import PREDICTIONS_FILENAME, Predictions, read_predictions
from ..results.schema import Result

log = logging.getLogger(__name__)


def read_seed_predictions(runs: list[Result]) -> list[Predictions]:
    """Return each run's predictions. Raise `UsageError` unless all are valid and cover the same images."""
    return _require_same_images(runs, list(map(read_predictions, runs)))


def filter_valid_results(results: list[Result]) -> tuple[list[Result], dict[int, Predictions]]:
    """Return the results whose predictions are valid or absent, and the predictions by `id(result)`."""
    valid_results, predictions = [], {}
    for result in results:
        try:
            if result.folder is not None and (result.folder / PREDICTIONS_FILENAME).is_file():
                predictions[id(result)] = read_predictions(result)
            valid_results.append(result)
        except UsageError as error:
            log.warning("Skipped: %s", error)
    if results and not valid_results:
        raise UsageError("Every result was skipped. Restore the predictions, or run again with --force.")
    return valid_results, predictions


def get_seed_predictions(runs: list[Result], predictions_by_id: dict[int, Predictions]) -> list[Predictions]:
    """Return the predictions of each run, or an empty list if any are missing or cover different images.

    A partial list is never returned, so that every statistic in a table row covers the same seeds.
    """
    predictions = [predictions_by_id[id(run)] for run in runs if id(run) in predictions_by_id]
    try:
        return _require_same_images(runs, predictions) if len(predictions) == len(runs) else []
    except UsageError as error:
        log.warning("Predictions ignored: %s", error)
        return []


def create_image_mismatch_error(run: Result, other_run: Result) -> UsageError:
    return UsageError(f"{run.folder} and {other_run.folder} have the same data digest, but their ids or labels differ.")


def _require_same_images(runs: list[Result], predictions: list[Predictions]) -> list[Predictions]:
    for run, run_predictions in zip(runs, predictions, strict=True):
        if run_predictions.image_set_hash != predictions[0].image_set_hash:
            raise create_image_mismatch_error(runs[0], run)
    return predictions
