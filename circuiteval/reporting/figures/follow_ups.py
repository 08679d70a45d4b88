"""The follow-ups: trace maps, logit-lens curves, audited replies and SAE features."""

from collections.abc import Iterator
from math import ceil
from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from circuiteval.core import counted, quoted
from circuiteval.reporting.figures.picture import Mark, Passage, Picture, Span
from circuiteval.reporting.figures.style import BLUE, GREY, INK, PALE, ROW, SERIES, new_figure, new_plot, short
from circuiteval.results import Result

MOST_CASES = 12  # the tables hold them all
MOST_TOKENS = 40
TOKENS_BEFORE_SUBJECT = 16  # a chat template may put many there
PROBABILITY = "the answer's probability"
MAPS = {"residual": "residual", "mlp": "MLP", "attention": "attention"}
MARKS: dict[str, Mark] = {"answered": "good", "hedged": "doubtful", "avoided": "bad", "unreached": "doubtful"}
MOST_BARS = 8
MOST_DESCRIBED = 2  # features of each list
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

Row = dict[Any, Any]  # of a table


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


def _trace(cells: pd.DataFrame, row: Row, beside_anchor: bool) -> Picture:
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


def _patch(patch: Row, row: Row) -> Picture:
    values = [patch["anchor_probability"], patch["probability"], patch["patched"]]
    figure, axes = new_plot(1.6)
    labels = ["anchor", "paraphrase", "paraphrase with the\nanchor's MLP outputs"]
    axes.bar_label(axes.barh(labels, values, height=0.6, color=[GREY, GREY, BLUE]), fmt="{:.2g}", padding=3)
    axes.invert_yaxis()
    axes.set(xlim=(0, 1.25 * max(values)), xlabel=PROBABILITY)
    axes.xaxis.set_major_locator(MaxNLocator(4))
    outcome = "comes back, so recall had failed" if patch["failed"] == "recall" else "doesn't come back"
    caption = (
        f"The anchor's MLP outputs at {quoted(patch['token'])}, layers {patch['first_layer']:.0f} to "
        f"{patch['last_layer']:.0f}, are copied into {quoted(row['prompt'])}. {quoted(row['answer'])} {outcome}."
    )
    title = f"Causal trace {row['case']}, recall or phrasing"
    return Picture(f"trace_{row['case']}_patch", title, caption, figure, ("causal_trace", row["case"]))


def _maps(cells: pd.DataFrame, row: Row) -> Figure:
    tokens = cells.drop_duplicates("position").set_index("position").sort_index()
    every = ceil(len(tokens) / MOST_TOKENS)
    figure = new_figure(1.4 + 0.16 * min(len(tokens), MOST_TOKENS))
    maps = {kind: name for kind, name in MAPS.items() if (cells["kind"] == kind).any()}
    panels = figure.subplots(1, len(maps), sharey=True)
    # One scale for all the maps, wide enough that rounding error doesn't look like an effect.
    high = max(cells["probability"].max(), row["clean"])
    low = min(cells["probability"].min(), high / 2)
    for axes, (kind, name) in zip(panels, maps.items(), strict=True):
        grid = cells[cells["kind"] == kind].pivot(index="position", columns="layer", values="probability")
        image = axes.imshow(grid, cmap="Blues", vmin=low, vmax=high, aspect="auto", interpolation="none")
        if kind == "mlp" and "mlp0" in row:
            axes.axvline(0.5, color=INK, linewidth=0.6)
        if pd.notna(row[f"{kind}_layer"]):
            peak = (row[f"{kind}_layer"], row[f"{kind}_position"] - tokens.index[0])
            for colour, width in (("white", 3), (INK, 1.2)):
                axes.plot(*peak, "o", markersize=7, clip_on=False, mfc="none", mec=colour, mew=width)
        axes.set(title=name, xlabel="layer")
        axes.xaxis.set_major_locator(MaxNLocator(3, integer=True))
    labels = [short(each["token"], 14) + ("*" if each["in_subject"] else "") for each in tokens.to_dict("records")]
    panels[0].set_yticks(range(len(labels))[::every], labels[::every], fontsize=8)
    figure.colorbar(image, ax=panels, location="bottom", aspect=35, ticks=MaxNLocator(4), label=PROBABILITY)
    return figure


def lenses(result: Result, prompts: pd.DataFrame) -> Iterator[Picture]:
    layers = result.tables["logit_lens.layers"]
    latest = prompts.loc[prompts["reference"], "settles_at"].max()
    robust = layers[layers["case"].isin(prompts.loc[prompts["reference"], "case"])]
    for row in prompts[~prompts["reference"]].head(MOST_CASES).to_dict("records"):
        own = layers[layers["case"] == row["case"]]
        settles = pd.notna(row["settles_at"])
        figure = new_figure(3.6)
        upper, lower = figure.subplots(2, 1, sharex=True)
        for axes, column in ((upper, "probability"), (lower, "rank")):
            axes.plot(own["layer"], own[column], label=short(row["answer"]), **SERIES[0], markersize=3)
            if len(robust):
                by_layer = robust.groupby("layer")[column]
                middle = by_layer.median()
                axes.fill_between(middle.index, by_layer.quantile(0.25), by_layer.quantile(0.75), color=PALE)
                axes.plot(middle, label="most robust facts", **SERIES[1], markersize=3)
            if settles:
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
        outcome = "It stays on top from the upright line" if settles else "It isn't on top at the end"
        caption = f"{quoted(row['answer'])} after {quoted(row['prompt'])}, layer by layer. {outcome}."
        if count := robust["case"].nunique():
            caption += f" The dashed curve and the band: the median and middle half of the {count} most robust facts."
        caption += " The last of those settles at the dotted upright line." if pd.notna(latest) else ""
        yield Picture(f"lens_{row['case']}", f"Logit lens {row['case']}", caption, figure, ("logit_lens", row["case"]))


def audits(result: Result, replies: pd.DataFrame) -> Iterator[Picture]:
    for row in replies.head(MOST_CASES).to_dict("records"):
        case = row["case"]
        reply = row["reply"]
        spans = []
        done = 0
        for hedge in _rows(result, "censor_audit.hedges", case):
            label = f"hedge: {hedge['pushed_by']}" if hedge["pushed_by"] else "hedge"
            spans += [Span(reply[done : hedge["start"]]), Span(hedge["phrase"], "doubtful", label)]
            done = hedge["end"]
        spans.append(Span(reply[done:] if reply.strip() else "(The reply is empty.)"))
        passages = [Passage(row["question"], spans)]
        passages += [
            Passage(each["point"], [Span(each["sentence"] or "(No sentence.)", MARKS[each["status"]], each["status"])])
            for each in _rows(result, "censor_audit.points", case)
        ]
        caption = (
            "The reply with its hedges marked, each with the nodes that add most to its first token's logit; then "
            "each point of a full answer, with the sentence that shows it. A text heuristic: it doesn't judge truth."
        )
        yield Picture(f"audit_{case}", f"Censor audit {case}", caption, passages, ("censor_audit", case))


def features(result: Result, cases: pd.DataFrame) -> Iterator[Picture]:
    for case in sorted(set(cases.loc[cases["case"] <= MOST_CASES, "case"])):
        lists = {}
        for table, role, heading in LISTS:
            if rows := [row for row in _rows(result, f"features.{table}", case) if row["role"] == role]:
                lists[heading] = sorted(rows, key=lambda row: -row["effect"])[:MOST_BARS]
        if lists:
            title = f"SAE features {case}"
            caption = _features_caption(cases[cases["case"] == case].to_dict("records"))
            follow_up = ("features", case)
            yield Picture(f"features_{case}", title, caption, _feature_bars(lists), follow_up)
            passages = list(_feature_passages(result, lists))
            yield Picture(f"features_{case}_meanings", f"{title}: what they respond to", MEANINGS, passages, follow_up)


def _features_caption(texts: list[Row]) -> str:
    first, *anchors = texts
    scored = f"{quoted(first['answer'])} after {quoted(first['prompt'])}"
    if first["role"] == "reply":
        scored = f"the hedges in the reply to {quoted(first['prompt'])}"
    return (
        f"The log-probability of {scored} that is lost when one feature is ablated at one token, whose position is in "
        "brackets. A bar is the exact effect, and a diamond the gradient's estimate. Only the largest are shown."
    ) + "".join(f" The anchor is {quoted(anchor['prompt'])}." for anchor in anchors)


def _feature_bars(lists: dict[str, list[Row]]) -> Figure:
    heights = [len(rows) + 0.4 for rows in lists.values()]
    figure = new_figure(0.7 + 0.35 * len(lists) + ROW * sum(heights))
    panels = figure.subplots(len(lists), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    for axes, (heading, rows) in zip(panels, lists.items(), strict=True):
        places = range(len(rows))
        bars = axes.barh(places, [row["effect"] for row in rows], height=0.65, color=BLUE)
        (marks,) = axes.plot(
            [row["estimate"] for row in rows], places, "D", clip_on=False, color=INK, mfc="white", ms=4
        )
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


def _feature_passages(result: Result, lists: dict[str, list[Row]]) -> Iterator[Passage]:
    """Describe each leading feature once, with all the lists that it leads."""
    leading: dict[int, dict[str, Row]] = {}
    for heading, rows in lists.items():
        for feature in list(dict.fromkeys(row["feature"] for row in rows))[:MOST_DESCRIBED]:
            leading.setdefault(feature, {})[heading] = next(row for row in rows if row["feature"] == feature)
    for feature, places in leading.items():
        spans = []
        for heading, row in places.items():
            spans += [Span(f"{heading}, {row['effect']:.2g} nats at: "), *_marked(row["before"], row["token"], "", row)]
        spans += [Span(f"Promotes {row['promotes']}.\n")] if row["promotes"] else []
        spans += _corpus_sentences(result, feature, row["corpus_share"])
        yield Passage(f"Feature {feature}", [*spans, Span(row["neuronpedia"])])


def _corpus_sentences(result: Result, feature: int, share: float) -> list[Span]:
    if not share:
        return [Span("It is active in no sentence of the corpus.\n")]
    examples = result.tables["features.examples"]
    spans = [Span(f"It is active in {100 * share:.3g}% of the corpus's sentences, most of all in:\n")]
    for row in examples[examples["feature"] == feature].to_dict("records"):
        text = row["sentence"]
        spans += _marked(f"• {text[: row['start']]}", text[row["start"] : row["end"]], text[row["end"] :], row)
    return spans


def _marked(before: str, token: str, after: str, row: Row) -> list[Span]:
    """Return one line in which the token is marked and followed by its activation."""
    before, token = (text.replace("\n", "\\n") for text in (before, token))
    return [Span(before), Span(token, "good", f"{row['activation']:.3g}"), Span(f"{after}\n")]


def _rows(result: Result, name: str, case: int) -> list[Row]:
    """Return a case's rows of a table, or none if the run has no such table."""
    table = result.tables.get(name)
    return [] if table is None else table[table["case"] == case].to_dict("records")
