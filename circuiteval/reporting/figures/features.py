"""The SAE features behind an answer."""

from collections.abc import Iterator
from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from circuiteval.core import quoted
from circuiteval.reporting.figures.picture import Passage, Picture, Span
from circuiteval.reporting.figures.style import BLUE, GREY, INK, ROW, new_figure, short
from circuiteval.results import Result

# Limits of the pictures only. The tables hold every row.
MOST_CASES = 12
MOST_BARS = 8
MOST_DESCRIBED = 2
# A table, the role of the text, and a heading.
LISTS = (
    ("top", "prompt", "Under the prompt"),
    ("top", "reply", "Before the hedges"),
    ("top", "anchor", "Under the anchor"),
    ("anchor_only", "anchor", "Only under the anchor"),
)
MEANINGS = (
    "The features with the largest exact effects: the tokens whose logits each raises most directly, and the corpus "
    "sentences that excite it most, with the token marked and its activation. These hint at a meaning, and prove none."
)

Rows = list[dict[Any, Any]]


def features(result: Result, cases: pd.DataFrame) -> Iterator[Picture]:
    for number, texts in cases[cases["case"] <= MOST_CASES].groupby("case"):
        case = int(str(number))
        lists = {heading: rows for name, role, heading in LISTS if (rows := _strongest(result, name, case, role))}
        if lists:
            title = f"SAE features {case}"
            follow_up = ("features", case)
            yield Picture(f"features_{case}", title, _caption(texts.to_dict("records")), _bars(lists), follow_up)
            passages = list(_passages(result, lists))
            yield Picture(f"features_{case}_meanings", f"{title}: what they respond to", MEANINGS, passages, follow_up)


def _strongest(result: Result, name: str, case: int, role: str) -> Rows:
    table = result.tables.get(f"features.{name}")
    if table is None:
        return []
    return table[(table["case"] == case) & (table["role"] == role)].nlargest(MOST_BARS, "effect").to_dict("records")


def _caption(texts: Rows) -> str:
    first, *anchors = texts
    scored = f"{quoted(first['answer'])} after {quoted(first['prompt'])}"
    if first["role"] == "reply":
        scored = f"the hedges in the reply to {quoted(first['prompt'])}"
    return (
        f"The log-probability of {scored} that is lost when one feature is ablated at one token, whose position is in "
        "brackets. A bar is the exact effect, and a diamond the gradient's estimate. Only the largest are shown."
    ) + "".join(f" The anchor is {quoted(anchor['prompt'])}." for anchor in anchors)


def _bars(lists: dict[str, Rows]) -> Figure:
    heights = [len(rows) + 0.4 for rows in lists.values()]
    figure = new_figure(0.7 + 0.35 * len(lists) + ROW * sum(heights))
    panels = figure.subplots(len(lists), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    for axes, (heading, rows) in zip(panels, lists.items(), strict=True):
        places = range(len(rows))
        bars = axes.barh(places, [row["effect"] for row in rows], height=0.65, color=BLUE)
        diamond = {"color": INK, "markerfacecolor": "white", "markersize": 4}
        (marks,) = axes.plot([row["estimate"] for row in rows], places, "D", clip_on=False, **diamond)
        labels = [f"{row['feature']} at {short(repr(row['token']), 14)} [{row['position']}]" for row in rows]
        axes.set_yticks(places, labels, fontsize=8)
        axes.set_ylim(len(rows) - 0.3, -0.7)
        axes.set_title(heading, loc="left")
        axes.axvline(0, color=GREY, linewidth=0.8)
        axes.grid(axis="x")
    panels[-1].set_xlabel("log-probability lost (nats)")
    panels[-1].xaxis.set_major_locator(MaxNLocator(4))
    figure.legend([bars, marks], ["exact", "estimated"], loc="outside lower center", ncols=2)
    return figure


def _passages(result: Result, lists: dict[str, Rows]) -> Iterator[Passage]:
    """Describe each leading feature once, with all the lists that it leads."""
    leading: dict[int, dict[str, dict[Any, Any]]] = {}
    for heading, rows in lists.items():
        for feature in list(dict.fromkeys(row["feature"] for row in rows))[:MOST_DESCRIBED]:
            leading.setdefault(feature, {})[heading] = next(row for row in rows if row["feature"] == feature)
    for feature, places in leading.items():
        spans = []
        for heading, row in places.items():
            spans += [Span(f"{heading}, {row['effect']:.2g} nats at: "), *_marked(row["before"], row["token"], "", row)]
        spans += [Span(f"Promotes {row['promotes']}.\n")] if row["promotes"] else []
        spans += _sentences(result, feature, row["corpus_share"])
        yield Passage(f"Feature {feature}", [*spans, Span(row["neuronpedia"])])


def _sentences(result: Result, feature: int, share: float) -> list[Span]:
    if not share:
        return [Span("It is active in no sentence of the corpus.\n")]
    examples = result.tables["features.examples"]
    spans = [Span(f"It is active in {100 * share:.3g}% of the corpus's sentences, most of all in:\n")]
    for row in examples[examples["feature"] == feature].to_dict("records"):
        text = row["sentence"]
        start = row["start"]
        end = row["end"]
        spans += _marked(f"• {text[:start]}", text[start:end], text[end:], row)
    return spans


def _marked(before: str, token: str, after: str, row: dict[Any, Any]) -> list[Span]:
    """Return one line in which the token is marked and followed by its activation."""
    before, token = (text.replace("\n", "\\n") for text in (before, token))
    return [Span(before), Span(token, "good", f"{row['activation']:.3g}"), Span(f"{after}\n")]
