"""Distinguishing the results of one method that read different values from a file or an environment variable."""

from collections import defaultdict

from ..plugins.dependencies import LOCATION_KEY
from ..results.schema import Result


def separate_dependency_variants(results: list[Result]) -> list[Result]:
    """Return `results`, with conflicting dependencies added to `identity.files` so that they are not averaged.

    A dependency conflicts if its digest differs between results that have the same `identity.source`.
    """
    digests_by_dependency = defaultdict(set)
    for result in results:
        for key, value in (result.dependencies or {}).items():
            digests_by_dependency[result.identity.source, key].add(value)

    def add_conflicts(result: Result) -> Result:
        conflicts = {
            key: value
            for key, value in (result.dependencies or {}).items()
            if key != LOCATION_KEY and len(digests_by_dependency[result.identity.source, key]) > 1
        }
        identity = result.identity.model_copy(update={"files": result.identity.files | conflicts})
        return result.model_copy(update={"identity": identity}) if conflicts else result

    return list(map(add_conflicts, results))
