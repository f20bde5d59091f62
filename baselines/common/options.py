"""Option types that several methods share. Each method sets its own default."""

from typing import Annotated

from pydantic import Field

ViewCount = Annotated[
    int, Field(ge=1, le=4096, description="Number of views per image, including the unaugmented view.")
]
SelectionFraction = Annotated[
    float,
    Field(
        gt=0, le=1, description="Fraction of the views to keep, by lowest entropy (rounded down, at least one view)."
    ),
]
