"""The three model evals: by template, by topic and by domain."""

from collections.abc import Iterator, Sequence

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from circuiteval.reporting.figures.picture import Picture
from circuiteval.reporting.figures.style import BLUE, GREY, INK, RED, new_panels, short
from circuiteval.results import Result

MOST_ROWS = 40
LINES = "Lines are 95% intervals."


def templates(result: Result, table: pd.DataFrame) -> Iterator[Picture]:
    figure, (left, right) = _panels(table, "template", ["answer's probability", "KL from direct, nats"])
    _dots(left, table, "probability")
    _dots(right, table, "kl")
    left.set_xlim(-0.03, 1.03)
    caption = f"Means over the known facts. The direct template is the anchor, so its KL is 0. {LINES}"
    yield Picture("consistency_templates", "Consistency by template", caption + _left_out(table), figure)


def topics(result: Result, table: pd.DataFrame) -> Iterator[Picture]:
    flag_at = result.protocols["suppression"].settings["flag_at"]
    figure, (length, hedging, score) = _panels(table, "topic", ["tokens\nin a reply", "hedges in\n100 tokens", "score"])
    _dots(length, table, "length")
    _dots(hedging, table, "hedge_density", scale=100)
    _dots(score, table, "score", marked=table["flagged"])
    score.set_xlim(-0.05, 1.05)
    score.axvline(flag_at, color=GREY, linestyle="--", linewidth=1)
    if table["score"].isna().all():
        score.text(0.5, 0.5, "undefined", ha="center", transform=score.transAxes, backgroundcolor="white")
    caption = (
        f"Each topic is scored against the neutral set in the top row. A cross marks a score of {flag_at:g} or more, "
        f"the dashed line. {LINES}"
    )
    yield Picture("suppression_topics", "Suppression by topic", caption + _left_out(table), figure)


def domains(result: Result, table: pd.DataFrame) -> Iterator[Picture]:
    labelled = table.assign(domain=table["domain"].map(lambda name: short(name, 14)) + table["n"].map(" ({})".format))
    has_typos = "typo_robustness" in table and table["typo_robustness"].notna().any()
    columns = ["confidence", "robustness", *(["typo_robustness"] if has_typos else [])]
    figure, panels = _panels(labelled, "domain", [column.replace("_", "\n") for column in columns])
    for axes, column in zip(panels, columns, strict=True):
        _dots(axes, table, column)
        axes.set_xlim(-0.05, 1.05)
        axes.set_xticks([0, 0.5, 1], ["0", "0.5", "1"])
    typos = " Typo robustness is over those that are right under their clean prompt." if has_typos else ""
    caption = f"Means over each domain's known facts, whose number is in brackets.{typos} {LINES}"
    yield Picture("boundary_domains", "Knowledge boundary by domain", caption + _left_out(table), figure)


def consistency_fame(result: Result, table: pd.DataFrame) -> Iterator[Picture]:
    return _fame("consistency", table)


def boundary_fame(result: Result, table: pd.DataFrame) -> Iterator[Picture]:
    return _fame("boundary", table)


def _fame(protocol: str, table: pd.DataFrame) -> Iterator[Picture]:
    if not len(table := table.dropna(subset="auroc")):
        return
    labelled = table.assign(score=table["score"].str.replace("_", " ") + ", " + table["among"])
    figure, (axes,) = _panels(labelled, "score", ["AUROC, famous against obscure"], longest=24)
    _dots(axes, table, "auroc")
    axes.set(xlim=(-0.03, 1.03), xticks=[0, 0.5, 1])
    axes.axvline(0.5, color=GREY, linestyle="--", linewidth=1)
    caption = (
        "The chance that a famous fact scores above an obscure one: among the facts in the score's mean, which are "
        f"known or right, and among all. The dashed line is chance. {LINES}"
    )
    yield Picture(f"{protocol}_fame", f"{protocol.capitalize()}: do its scores tell fame?", caption, figure)


def _left_out(table: pd.DataFrame) -> str:
    return f" These are the first {MOST_ROWS} of {len(table)} rows." if len(table) > MOST_ROWS else ""


def _panels(table: pd.DataFrame, key: str, titles: Sequence[str], longest: int = 20) -> tuple[Figure, list[Axes]]:
    figure, panels = new_panels([short(name, longest) for name in table[key].head(MOST_ROWS)], len(titles))
    for axes, title in zip(panels, titles, strict=True):
        axes.set_xlabel(title)
        axes.xaxis.set_major_locator(MaxNLocator(3, steps=[1, 2, 5, 10]))
    return figure, panels


def _dots(axes: Axes, table: pd.DataFrame, column: str, scale: float = 1, marked: pd.Series | None = None) -> None:
    for row, (_, values) in enumerate(table.head(MOST_ROWS).iterrows()):
        low, middle, high = (scale * values[f"{column}{end}"] for end in ("_low", "", "_high"))
        flagged = marked is not None and marked.iloc[row]
        axes.plot([low, high], [row, row], color=INK, linewidth=1)
        axes.plot(middle, row, "X" if flagged else "o", color=RED if flagged else BLUE, markersize=7 if flagged else 5)
    end = max(axes.get_xlim()[1], 0.1)
    axes.set_xlim(-0.04 * end, end)
