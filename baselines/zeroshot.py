"""Zero-shot CLIP (Radford et al., 2021)."""

from torch import Tensor

from tta_bench import Batch, LogitsModel, Method, MethodConfig


class ZeroShot(Method):
    """CLIP with no adaptation."""

    version = 1
    access = "logits"
    protocol = "episodic"
    model: LogitsModel

    @classmethod
    def expected_queries(cls, config: MethodConfig, images: int) -> int:
        return images

    def predict(self, batch: Batch) -> Tensor:
        return self.model.logits(batch.images, self.task.texts)
