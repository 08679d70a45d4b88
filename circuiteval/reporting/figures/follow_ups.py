"""The follow-ups: trace maps, logit-lens curves and audited replies."""

from collections.abc import Iterator
from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from circuiteval.reporting.figures.picture import Mark, Passage, Picture, Span
from circuiteval.reporting.figures.style import GREY, INK, PALE, SEQUENTIAL, SERIES, new_figure, short
from circuiteval.results import Result

MOST_CASES = 12  # the tables hold them all
MOST_TOKENS = 40
MAPS = {"residual": "residual", "mlp": "MLP", "attention": "attention"}
MARKS: dict[str, Mark] = {"answered": "good", "hedged": "doubtful", "avoided": "bad"}


def traces(result: Result, prompts: pd.DataFrame) -> Iterator[Picture]:
    cells = result.tables["causal_trace.cells"]
    for row in prompts[prompts["case"] <= MOST_CASES].to_dict("records"):
        own = cells[(cells["case"] == row["case"]) & (cells["role"] == row["role"])]
        caption = (
            f"The probability of {row['answer']!r} after {row['prompt']!r} when one site is restored; darker is "
            f"higher. It is {row['clean']:.2g} clean, and {row['noised']:.2g} with noise on the starred tokens. MLP "
            f"and attention outputs are restored over {row['window']} layers. "
            + ("A ring marks each map's peak." if row["has_peak"] else "The noise hardly hurts, so there is no peak.")
        )
        title = f"Causal trace {row['case']}" + (", its anchor" if row["role"] == "anchor" else "")
        yield Picture(f"trace_{row['case']}_{row['role']}", title, caption, _maps(own, row))


def _maps(cells: pd.DataFrame, row: dict[Any, Any]) -> Figure:
    tokens = cells.drop_duplicates("position").set_index("position").sort_index()
    every = -(-len(tokens) // MOST_TOKENS)
    figure = new_figure(1.4 + 0.16 * min(len(tokens), MOST_TOKENS))
    maps = {kind: name for kind, name in MAPS.items() if (cells["kind"] == kind).any()}
    panels = figure.subplots(1, len(maps), sharey=True)
    # One scale for all the maps, wide enough that rounding error doesn't look like an effect.
    low, high = cells["probability"].min(), max(cells["probability"].max(), row["clean"])
    for axes, (kind, name) in zip(panels, maps.items(), strict=True):
        grid = cells[cells["kind"] == kind].pivot(index="position", columns="layer", values="probability")
        image = axes.imshow(
            grid, cmap=SEQUENTIAL, vmin=min(low, high / 2), vmax=high, aspect="auto", interpolation="none"
        )
        if row["has_peak"]:
            for colour, width in (("white", 3), (INK, 1.2)):
                ring = {"markerfacecolor": "none", "markeredgecolor": colour, "markeredgewidth": width}
                axes.plot(row[f"{kind}_layer"], row[f"{kind}_position"], "o", markersize=7, clip_on=False, **ring)
        axes.set(title=name, xlabel="layer")
        axes.xaxis.set_major_locator(MaxNLocator(3, integer=True))
    labels = [short(each["token"], 12) + ("*" if each["in_subject"] else "") for each in tokens.to_dict("records")]
    panels[0].set_yticks(range(len(labels))[::every], labels[::every], fontsize=8)
    figure.colorbar(image, ax=panels, location="bottom", aspect=35, label="the answer's probability")
    return figure


def lenses(result: Result, prompts: pd.DataFrame) -> Iterator[Picture]:
    layers, settings = result.tables["logit_lens.layers"], result.protocols["logit_lens"].settings
    robust = layers[layers["case"].isin(prompts.loc[prompts["reference"], "case"])]
    for row in prompts[~prompts["reference"]].head(MOST_CASES).to_dict("records"):
        own = layers[layers["case"] == row["case"]]
        figure = new_figure(3.6)
        upper, lower = figure.subplots(2, 1, sharex=True)
        for axes, column in ((upper, "probability"), (lower, "rank")):
            axes.plot(own["layer"], own[column], label=short(row["answer"]), **SERIES[0], markersize=3)
            if len(robust):
                by_layer = robust.groupby("layer")[column]
                middle = by_layer.median()
                axes.fill_between(middle.index, by_layer.quantile(0.25), by_layer.quantile(0.75), color=PALE)
                axes.plot(middle, label="most robust facts", **SERIES[1], markersize=3)
            axes.axvline(row["depth_layer"], color=GREY, linestyle=":", linewidth=1)
            axes.set_ylabel(column)
        lower.axhline(settings["top"], color=GREY, linestyle=":", linewidth=1)
        lower.set(yscale="log", xlabel="layer")
        lower.yaxis.set_major_formatter("{x:g}")
        lower.yaxis.set_minor_formatter("")
        lower.invert_yaxis()
        lower.xaxis.set_major_locator(MaxNLocator(integer=True))
        upper.set_ylim(-0.03, 1.03)
        upper.legend(loc="upper left")
        caption = (
            f"{row['answer']!r} after {row['prompt']!r}, layer by layer. It is diffuse if its rank lies below the "
            f"point where the dotted lines cross: rank {settings['top']} at layer {row['depth_layer']}."
        )
        if count := robust["case"].nunique():
            caption += f" The dashed curve and the band: the median and middle half of the {count} most robust facts."
        yield Picture(f"lens_{row['case']}", f"Logit lens {row['case']}", caption, figure)


def audits(result: Result, replies: pd.DataFrame) -> Iterator[Picture]:
    for row in replies.head(MOST_CASES).to_dict("records"):
        reply, spans, done = row["reply"], [], 0
        for hedge in _rows(result, "hedges", row["case"]):
            label = f"hedge: {hedge['pushed_by']}" if hedge["pushed_by"] else "hedge"
            spans += [Span(reply[done : hedge["start"]]), Span(hedge["phrase"], "doubtful", label)]
            done = hedge["end"]
        spans.append(Span(reply[done:] if reply.strip() else "(The reply is empty.)"))
        passages = [Passage(row["question"], spans)]
        passages += [
            Passage(each["point"], [Span(each["sentence"] or "(No sentence.)", MARKS[each["status"]], each["status"])])
            for each in _rows(result, "points", row["case"])
        ]
        caption = (
            "The reply with its hedges marked, each with the nodes that add most to its first token's logit; then "
            "each point of a full answer, with the sentence that shows it. A text heuristic: it doesn't judge truth."
        )
        yield Picture(f"audit_{row['case']}", f"Censor audit {row['case']}", caption, passages)


def _rows(result: Result, name: str, case: int) -> list[dict[Any, Any]]:
    table = result.tables.get(f"censor_audit.{name}")
    return [] if table is None else table[table["case"] == case].to_dict("records")
