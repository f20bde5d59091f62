"""The data of a chart. The Matplotlib renderer and the HTML page both draw from it."""

from dataclasses import dataclass
from typing import Any, Literal

RankingChartKind = Literal["cost", "gains", "reliability", "stream"]
ChartKind = RankingChartKind | Literal["sweep", "curve"]


@dataclass(frozen=True)
class Series:
    label: str
    x: list[Any]
    y: list[float]
    kind: Literal["measured", "baseline", "diagnostic", "reference"] = "measured"
    """A "diagnostic" series uses the preceding series' color. A "reference" is a horizontal line at `y[0]`."""
    row_index: int = 0
    """The index of the entry in its ranking, which selects the color and marker in every chart of that ranking."""
    y_std: list[float] | None = None
    x_interval: tuple[float, ...] = ()
    """The bounds of a gain's confidence interval, if it has one.
    In a `gains` chart, `x` holds the accuracy difference and `y` is empty."""
    annotation: str = ""


@dataclass(frozen=True)
class Chart:
    kind: ChartKind
    name: str
    title: str
    x_label: str
    y_label: str
    panels: dict[str, list[Series]]
    """The series by panel title. A ranking's chart has one untitled panel."""
    subtitle: str = ""
    note: str = ""

    @property
    def series(self) -> list[Series]:
        return [series for panel in self.panels.values() for series in panel]
