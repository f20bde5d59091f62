"""B²TPT for mariodoebler/test-time-adaptation. Copy this file to classification/methods/b2tpt.py."""

from torch import nn
from utils.registry import ADAPTATION_REGISTRY

import tta_bench

METHOD = {"name": "b2tpt"}  # Add method options here, such as "population": 8.


@ADAPTATION_REGISTRY.register()
class B2TPT(nn.Module):
    """Wraps B²TPT as a plain module. The toolkit's TTAMethod would collect trainable parameters and copy weights."""

    def __init__(self, cfg, model, num_classes):
        super().__init__()
        if not cfg.MODEL.USE_CLIP or cfg.CLIP.PROMPT_MODE != "custom" or len(cfg.CLIP.PROMPT_TEMPLATE) != 1:
            raise ValueError("B2TPT requires MODEL.USE_CLIP, and CLIP.PROMPT_MODE custom with one template.")
        self.episodic = cfg.MODEL.EPISODIC
        self.adapter = tta_bench.as_module(
            METHOD | {"batch_size": cfg.TEST.BATCH_SIZE},
            model.model,
            model.class_names,
            template=cfg.CLIP.PROMPT_TEMPLATE[0],
            seed=cfg.RNG_SEED,
            normalized=False,  # This toolkit normalises inside its model, so its loaders give pixels from 0 to 1.
        )

    def forward(self, images):
        if self.episodic:
            self.reset()
        return self.adapter(images)

    def reset(self):
        self.adapter.reset()
