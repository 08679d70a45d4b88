"""The picture of what a model does on a task, before any circuit."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from circuiteval.reporting.figures.picture import Picture
from circuiteval.reporting.figures.style import GREY, ROW, SERIES, new_plot, short
from circuiteval.results import Result

MOST_TEMPLATES = 20
SIDES = {"ld": "prompts", "ld_counterfactual": "counterfactuals"}


def by_template(result: Result, templates: pd.DataFrame) -> Iterator[Picture]:
    shown = templates.head(MOST_TEMPLATES)
    rows = np.arange(len(shown))
    figure, axes = new_plot(1.1 + ROW * len(shown))
    for (column, label), series in zip(SIDES.items(), SERIES, strict=False):
        if column in shown:
            axes.hlines(rows, shown[f"{column}_low"], shown[f"{column}_high"], color=series["color"])
            axes.plot(shown[column], rows, series["marker"], color=series["color"], label=label)
    axes.axvline(0, color=GREY, linewidth=0.8)
    axes.set_yticks(rows, [short(name) or "all prompts" for name in shown["template"]])
    axes.set(xlabel="LD", ylim=(len(shown) - 0.5, -0.5))
    figure.legend(loc="outside upper center", ncols=2)
    which = "each template" if len(shown) == len(templates) else f"the {len(shown)} worst of {len(templates)} templates"
    caption = f"The mean LD of {which}, with its 95% interval. Above 0, the model prefers the answer to the wrong one."
    yield Picture("behaviour", "LD by template", caption, figure)
