"""The ids of a client's uploads. An upload is deleted after its source object is garbage-collected."""

import weakref
from collections import deque
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from ...prompts.class_texts import ClassTexts
from ...views.images import Images

# The maximum number of images of one `Images` object that stay on the server. Without this limit, a large batch would
# evict other clients' uploads and then this client's own uploads.
MAX_RETAINED_IMAGE_COUNT = 256


class UploadPart(NamedTuple):
    """A subset of the images or classes in `source`."""

    source: Images | ClassTexts
    indices: Sequence[int]


class UploadTracker:
    def __init__(self, upload: Callable[[UploadPart], str], delete: Callable[[str], None]) -> None:
        self._upload, self._delete = upload, delete
        self._ids: weakref.WeakKeyDictionary[Images | ClassTexts, dict[tuple[int, ...], str]]
        self._ids = weakref.WeakKeyDictionary()
        self._pending_deletions: deque[str] = deque()

    def get_or_upload(self, part: UploadPart) -> str:
        """Return the upload id of `part`, uploading it first if necessary."""
        if (ids_by_indices := self._ids.get(part.source)) is None:
            ids_by_indices = self._ids[part.source] = {}
            # The deletion is queued, because a finalizer can run in the middle of another request.
            weakref.finalize(part.source, self._pending_deletions.extend, ids_by_indices.values())
        if (indices := tuple(part.indices)) not in ids_by_indices:
            while (
                isinstance(part.source, Images)
                and ids_by_indices
                and sum(map(len, ids_by_indices)) + len(indices) > MAX_RETAINED_IMAGE_COUNT
            ):
                _, upload_id = ids_by_indices.popitem()
                self._pending_deletions.append(upload_id)
            self.flush_deletions()
            ids_by_indices[indices] = self._upload(part)
        return ids_by_indices[indices]

    def discard_if_missing(self, part: UploadPart, missing_ids: Collection[str]) -> None:
        """Discard the id of `part` if the server reported it as missing, so that `part` is uploaded again."""
        ids_by_indices = self._ids.get(part.source, {})
        if ids_by_indices.get(indices := tuple(part.indices)) in missing_ids:
            del ids_by_indices[indices]

    def flush_deletions(self) -> None:
        while self._pending_deletions:
            self._delete(self._pending_deletions.popleft())
