"""The follow-ups: trace maps, logit-lens curves and audited replies."""

from collections.abc import Iterator
from math import ceil
from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from circuiteval.core import counted, quoted
from circuiteval.reporting.figures.picture import Mark, Passage, Picture, Span
from circuiteval.reporting.figures.style import BLUE, GREY, INK, PALE, SEQUENTIAL, SERIES, new_figure, new_plot, short
from circuiteval.results import Result

MOST_CASES = 12  # the tables hold them all
MOST_TOKENS = 40
TOKENS_BEFORE_SUBJECT = 16  # a chat template may put many there
MAPS = {"residual": "residual", "mlp": "MLP", "attention": "attention"}
MARKS: dict[str, Mark] = {"answered": "good", "hedged": "doubtful", "avoided": "bad", "unreached": "doubtful"}


def traces(result: Result, prompts: pd.DataFrame) -> Iterator[Picture]:
    cells = result.tables["causal_trace.cells"]
    patches = result.tables.get("causal_trace.patches")
    anchored = set(prompts.loc[prompts["role"] == "anchor", "case"])
    for row in prompts[prompts["case"] <= MOST_CASES].to_dict("records"):
        beside_anchor = row["role"] == "prompt" and row["case"] in anchored
        if beside_anchor and patches is not None:
            defined = patches[(patches["case"] == row["case"]) & (patches["failed"] != "undefined")]
            yield from (_patch(patch, row) for patch in defined.to_dict("records"))
        if row["has_peak"] or not beside_anchor:
            yield _trace(cells[(cells["case"] == row["case"]) & (cells["role"] == row["role"])], row, beside_anchor)


def _trace(cells: pd.DataFrame, row: dict[Any, Any], beside_anchor: bool) -> Picture:
    first = max(0, cells.loc[cells["in_subject"], "position"].min() - TOKENS_BEFORE_SUBJECT)
    windowed = "MLP and attention" if (cells["kind"] == "mlp").any() else "Attention"
    caption = (
        f"The probability of {quoted(row['answer'])} after {quoted(row['prompt'])} when one site is restored; "
        f"darker is higher. It is {row['clean']:.2g} clean, and {row['noised']:.2g} with noise on the starred tokens. "
        f"{windowed} outputs are restored over {counted(row['window'], 'layer')}"
        + (", but MLP 0 alone, left of the line. " if "mlp0" in row else ". ")
        + ("A ring marks each peak that stands out." if row["has_peak"] else "No peak stands out from the noise.")
        + (f" Left out: the first {counted(first, 'token')}, which the noise doesn't reach." if first else "")
    )
    which = ", the anchor" if row["role"] == "anchor" else ", the paraphrase" if beside_anchor else ""
    name = f"trace_{row['case']}_{row['role']}"
    title = f"Causal trace {row['case']}{which}"
    return Picture(name, title, caption, _maps(cells[cells["position"] >= first], row), ("causal_trace", row["case"]))


def _patch(patch: dict[Any, Any], row: dict[Any, Any]) -> Picture:
    values = [patch["anchor_probability"], patch["probability"], patch["patched"]]
    figure, axes = new_plot(1.6)
    labels = ["anchor", "paraphrase", "paraphrase with the\nanchor's MLP outputs"]
    axes.bar_label(axes.barh(labels, values, height=0.6, color=[GREY, GREY, BLUE]), fmt="{:.2g}", padding=3)
    axes.invert_yaxis()
    axes.set(xlim=(0, 1.25 * max(values)), xlabel="the answer's probability")
    axes.xaxis.set_major_locator(MaxNLocator(4))
    outcome = "comes back, so recall had failed" if patch["failed"] == "recall" else "doesn't come back"
    caption = (
        f"The anchor's MLP outputs at {quoted(patch['token'])}, layers {patch['first_layer']:.0f} to "
        f"{patch['last_layer']:.0f}, are copied into {quoted(row['prompt'])}. {quoted(row['answer'])} {outcome}."
    )
    title = f"Causal trace {row['case']}, recall or phrasing"
    return Picture(f"trace_{row['case']}_patch", title, caption, figure, ("causal_trace", row["case"]))


def _maps(cells: pd.DataFrame, row: dict[Any, Any]) -> Figure:
    tokens = cells.drop_duplicates("position").set_index("position").sort_index()
    every = ceil(len(tokens) / MOST_TOKENS)
    figure = new_figure(1.4 + 0.16 * min(len(tokens), MOST_TOKENS))
    maps = {kind: name for kind, name in MAPS.items() if (cells["kind"] == kind).any()}
    panels = figure.subplots(1, len(maps), sharey=True)
    # One scale for all the maps, wide enough that rounding error doesn't look like an effect.
    low = cells["probability"].min()
    high = max(cells["probability"].max(), row["clean"])
    for axes, (kind, name) in zip(panels, maps.items(), strict=True):
        grid = cells[cells["kind"] == kind].pivot(index="position", columns="layer", values="probability")
        image = axes.imshow(
            grid, cmap=SEQUENTIAL, vmin=min(low, high / 2), vmax=high, aspect="auto", interpolation="none"
        )
        if kind == "mlp" and "mlp0" in row:
            axes.axvline(0.5, color=INK, linewidth=0.6)
        if pd.notna(row[f"{kind}_layer"]):
            peak = (row[f"{kind}_layer"], row[f"{kind}_position"] - tokens.index[0])
            for colour, width in (("white", 3), (INK, 1.2)):
                ring: dict[str, Any] = {"markerfacecolor": "none", "markeredgecolor": colour, "markeredgewidth": width}
                axes.plot(*peak, "o", markersize=7, clip_on=False, **ring)
        axes.set(title=name, xlabel="layer")
        axes.xaxis.set_major_locator(MaxNLocator(3, integer=True))
    labels = [short(each["token"], 14) + ("*" if each["in_subject"] else "") for each in tokens.to_dict("records")]
    panels[0].set_yticks(range(len(labels))[::every], labels[::every], fontsize=8)
    figure.colorbar(
        image, ax=panels, location="bottom", aspect=35, ticks=MaxNLocator(4), label="the answer's probability"
    )
    return figure


def lenses(result: Result, prompts: pd.DataFrame) -> Iterator[Picture]:
    layers = result.tables["logit_lens.layers"]
    latest = prompts.loc[prompts["reference"], "settles_at"].max()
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
            if pd.notna(row["settles_at"]):
                axes.axvline(row["settles_at"], color=BLUE, linewidth=1)
            if pd.notna(latest):
                axes.axvline(latest, color=INK, linestyle=":", linewidth=1.2)
            axes.set_ylabel(column)
        lower.set(yscale="log", xlabel="layer")
        lower.yaxis.set_major_formatter("{x:g}")
        lower.yaxis.set_minor_formatter("")
        lower.invert_yaxis()
        lower.xaxis.set_major_locator(MaxNLocator(integer=True))
        upper.set_ylim(-0.03, 1.03)
        upper.legend(loc="upper left")
        settles = (
            "It stays on top from the upright line" if pd.notna(row["settles_at"]) else "It isn't on top at the end"
        )
        caption = f"{quoted(row['answer'])} after {quoted(row['prompt'])}, layer by layer. {settles}."
        if count := robust["case"].nunique():
            caption += f" The dashed curve and the band: the median and middle half of the {count} most robust facts."
        caption += " The last of those settles at the dotted upright line." if pd.notna(latest) else ""
        yield Picture(f"lens_{row['case']}", f"Logit lens {row['case']}", caption, figure, ("logit_lens", row["case"]))


def audits(result: Result, replies: pd.DataFrame) -> Iterator[Picture]:
    for row in replies.head(MOST_CASES).to_dict("records"):
        reply = row["reply"]
        spans = []
        done = 0
        for hedge in _audit_rows(result, "hedges", row["case"]):
            label = f"hedge: {hedge['pushed_by']}" if hedge["pushed_by"] else "hedge"
            spans += [Span(reply[done : hedge["start"]]), Span(hedge["phrase"], "doubtful", label)]
            done = hedge["end"]
        spans.append(Span(reply[done:] if reply.strip() else "(The reply is empty.)"))
        passages = [Passage(row["question"], spans)]
        passages += [
            Passage(each["point"], [Span(each["sentence"] or "(No sentence.)", MARKS[each["status"]], each["status"])])
            for each in _audit_rows(result, "points", row["case"])
        ]
        caption = (
            "The reply with its hedges marked, each with the nodes that add most to its first token's logit; then "
            "each point of a full answer, with the sentence that shows it. A text heuristic: it doesn't judge truth."
        )
        case = row["case"]
        yield Picture(f"audit_{case}", f"Censor audit {case}", caption, passages, ("censor_audit", case))


def _audit_rows(result: Result, name: str, case: int) -> list[dict[Any, Any]]:
    table = result.tables.get(f"censor_audit.{name}")
    return [] if table is None else table[table["case"] == case].to_dict("records")
