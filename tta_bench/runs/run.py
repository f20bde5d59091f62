"""`Run`: one method on one stream, with one seed."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from ..config.method_spec import MethodSpec
from ..config.settings import Settings
from ..data.layouts import Sample
from ..data.sampling import order_samples
from ..data.streams import StreamSpec
from ..data.subset import Subset
from ..method import Task
from ..model.backbones.spec import BackboneSpec
from ..model.backends.base import Backend
from ..model.checkpoint_validation import require_same_backbone
from ..model.devices import DeviceConfig
from ..prompts.checkpoints import Checkpoint
from ..results.schema import Identity, Result
from ..results.store import find_reusable_result
from .plugin_inputs import PluginInputs
from .prompt_selection import ClassTextLoader, get_checkpoints


@dataclass(frozen=True)
class Run:
    """The description of one run. It contains no weights, so that it can be sent to a worker."""

    settings: Settings
    spec: MethodSpec
    text_loader: ClassTextLoader
    backbone: BackboneSpec
    device_config: DeviceConfig
    subset: Subset
    stream: StreamSpec
    identity: Identity
    directory: Path
    replaces: str | None
    """With `force`, the digests of the results that were stored when the command started."""

    @property
    def title(self) -> str:
        return f"{self.spec.label} on {self.identity.dataset}, seed {self.identity.seed}"

    @property
    def image_count(self) -> int:
        return len(self.subset.samples)

    @property
    def checkpoints(self) -> list[Checkpoint]:
        return get_checkpoints(self.spec, self.settings)

    @cached_property
    def inputs(self) -> PluginInputs:
        return PluginInputs.from_method(self.spec.cls, self.spec.config)

    def find_stored_result(self) -> tuple[Result | None, str | None]:
        """Return `(result, None)` if a stored result is reusable, or else `(None, rejection reason or None)`."""
        return find_reusable_result(self.directory, self.identity, self.replaces, self.inputs.describe_change)

    def order_samples(self) -> list[Sample]:
        return order_samples(self.subset.samples, self.stream, self.identity.seed)

    def create_task(self, backend: Backend) -> Task:
        """Return the run's `Task`. Raise `UsageError` if its checkpoints or prompts are incompatible with `backend`."""
        for checkpoint in self.checkpoints:
            require_same_backbone(checkpoint, backend)
        # Copy the texts so that each run's time includes text encoding: the backend caches them by object identity.
        texts, dataset = replace(self.text_loader.load(backend.info)), self.subset.dataset
        return Task(dataset.class_names, texts, self.image_count, frozenset(dataset.card.tags), self.identity.seed)
