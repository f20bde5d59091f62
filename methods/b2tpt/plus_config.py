"""B²TPT+'s options. The defaults are the same for every dataset."""

from typing import Annotated

from pydantic import Field, PositiveFloat, PositiveInt

from tta_bench import MethodConfig, OptimizerName

Weight = Annotated[float, Field(ge=0, le=1000)]


class PlusConfig(MethodConfig):
    batch_size: int = Field(32, ge=1, le=4096, description="Number of images per batch.")
    memory: int = Field(256, ge=0, le=4096, description="Number of earlier images that are relabelled with each batch.")
    centring: Weight = Field(
        0.4,
        description="Weight of the class's mean logit, which is subtracted from the zero-shot logit; 0 disables it.",
    )
    clusters: Weight = Field(
        6, description="Weight of the whitened cosine similarity to the class's other images; 0 disables it."
    )
    neighbours: Weight = Field(
        5, description="Weight of the pseudo-labels of the adjacent images in the stream; 0 disables it."
    )
    balance: Weight = Field(
        10, description="Weight of the offsets that move the class counts towards uniform; 0 disables them."
    )
    abstain: bool = Field(
        True, description="Whether to fall back to zero-shot when a few classes dominate the zero-shot predictions."
    )

    search: Weight = Field(
        4,
        description="Number of sentences that the prompt search may encode per image after the first 64; 0 disables "
        "the search.",
    )
    generations: PositiveInt = Field(200, description="Maximum number of optimizer generations over the stream.")
    population: int = Field(8, ge=1, le=1000, description="Number of candidates per generation.")
    text_dim: int = Field(200, ge=1, le=5_000, description="Dimension of the text prompt's search space.")
    sigma: PositiveFloat = Field(
        0.3, description="Initial step size of the optimizer, where 1 is the scale of a token embedding."
    )
    optimizer: OptimizerName = Field(OptimizerName("cma"), description="Name of the registered black-box optimizer.")
    prompt_weight: Weight = Field(
        0.3, description="Weight of the tuned prompt's change to the logits in the prediction."
    )
