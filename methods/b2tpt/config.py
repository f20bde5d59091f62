"""B²TPT's options. The defaults are the paper's."""

from typing import Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from tta_bench import MethodConfig, OptimizerName


class B2TPTConfig(MethodConfig):
    batch_size: PositiveInt = Field(32, description="Number of images per batch.")
    iterations: PositiveInt = Field(4, description="Number of optimizer generations per batch.")
    population: int = Field(30, ge=1, le=10_000, description="Number of candidates per generation.")
    text_length: int = Field(8, ge=0, le=256, description="Number of text prompt tokens; 0 disables the text prompt.")
    vision_length: int = Field(
        5,
        ge=0,
        le=256,
        description="Number of vision prompt tokens; 0 disables the vision prompt, as ResNet backbones require.",
    )
    # The paper's Table 1 gives 200 dimensions in total; its text and the released code use 200 per prompt.
    text_dim: int = Field(200, ge=1, le=5_000, description="Dimension of the text prompt's search space.")
    vision_dim: int = Field(200, ge=1, le=5_000, description="Dimension of the vision prompt's search space.")
    sigma: PositiveFloat = Field(1.0, description="Initial step size of the optimizer.")
    pseudo_labels: Literal["coc", "zeroshot"] = Field(
        "coc",
        description="Pseudo-labels of a batch's last generation: consistent-or-confident (`coc`), or zero-shot's as "
        "in the other generations (`zeroshot`).",
    )
    optimizer: OptimizerName = Field(OptimizerName("cma"), description="Name of the registered black-box optimizer.")
    predict: Literal["best", "coc", "ensemble"] = Field(
        "best",
        description="Prediction from the last generation: the lowest-loss candidate's (`best`), its "
        "consistent-or-confident one (`coc`), or the mean probability (`ensemble`).",
    )

    def uses_coc(self, generation: int) -> bool:
        return self.pseudo_labels == "coc" and generation == self.iterations - 1

    @model_validator(mode="after")
    def _check_prompt_lengths(self) -> Self:
        if not (self.text_length or self.vision_length):
            raise ValueError("text_length and vision_length are both 0, which leaves nothing to tune")
        return self
