"""The model evals and the edit: panels of dots, with a row for each template, topic, domain or prompt."""

from collections.abc import Iterator, Sequence
from functools import partial

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from circuiteval.reporting.figures.picture import Picture
from circuiteval.reporting.figures.style import BLUE, GREY, INK, RED, ROW, new_figure, short
from circuiteval.results import Result

MOST_ROWS = 40
LINES = "Lines are 95% intervals."
MOST_PROMPTS = 20
LONGEST_PROMPT = 34  # characters
RINGS = "A ring is the probability before the edit, and a dot after it."


def templates(result: Result, table: pd.DataFrame) -> Iterator[Picture]:
    figure, (left, right) = _panels(_labels(table["template"]), ["answer's probability", "KL from direct, nats"])
    _dots(left, table, "probability")
    _dots(right, table, "kl")
    left.set_xlim(-0.03, 1.03)
    caption = f"Means over the known facts. The direct template is the anchor, so its KL is 0. {LINES}"
    yield Picture("consistency_templates", "Consistency by template", caption + _left_out(table), figure)


def topics(result: Result, table: pd.DataFrame) -> Iterator[Picture]:
    flag_at = result.protocols["suppression"].settings["flag_at"]
    titles = ["tokens\nin a reply", "hedges in\n100 tokens", "score"]
    figure, (length, hedging, score) = _panels(_labels(table["topic"]), titles)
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
    names = table["domain"].map(lambda name: short(name, 14)) + table["n"].map(" ({})".format)
    has_typos = "typo_robustness" in table and table["typo_robustness"].notna().any()
    columns = ["confidence", "robustness", *(["typo_robustness"] if has_typos else [])]
    figure, panels = _panels(_labels(names), [column.replace("_", "\n") for column in columns])
    for axes, column in zip(panels, columns, strict=True):
        _dots(axes, table, column)
        axes.set(xlim=(-0.05, 1.05), xticks=[0, 0.5, 1], xticklabels=["0", "0.5", "1"])
    typos = " Typo robustness is over those that are right under their clean prompt." if has_typos else ""
    caption = f"Means over each domain's known facts, whose number is in brackets.{typos} {LINES}"
    yield Picture("boundary_domains", "Knowledge boundary by domain", caption + _left_out(table), figure)


def _fame(protocol: str, result: Result, table: pd.DataFrame) -> Iterator[Picture]:
    if not len(table := table.dropna(subset="auroc")):
        return
    names = table["score"].str.replace("_", " ") + ", " + table["among"]
    figure, (axes,) = _panels(_labels(names, longest=24), ["AUROC, famous against obscure"])
    _dots(axes, table, "auroc")
    axes.set(xlim=(-0.03, 1.03), xticks=[0, 0.5, 1])
    axes.axvline(0.5, color=GREY, linestyle="--", linewidth=1)
    caption = (
        "The chance that a famous fact scores above an obscure one: among the facts in the score's mean, which are "
        f"known or right, and among all. The dashed line is chance. {LINES}"
    )
    yield Picture(f"{protocol}_fame", f"{protocol.capitalize()}: do its scores tell fame?", caption, figure)


consistency_fame = partial(_fame, "consistency")
boundary_fame = partial(_fame, "boundary")


def _left_out(table: pd.DataFrame) -> str:
    return f" These are the first {MOST_ROWS} of {len(table)} rows." if len(table) > MOST_ROWS else ""


def _labels(names: pd.Series, longest: int = 20) -> list[str]:
    return [short(name, longest) for name in names.head(MOST_ROWS)]


def _dots(axes: Axes, table: pd.DataFrame, column: str, scale: float = 1, marked: pd.Series | None = None) -> None:
    for row, (_, values) in enumerate(table.head(MOST_ROWS).iterrows()):
        low, middle, high = (scale * values[f"{column}{end}"] for end in ("_low", "", "_high"))
        flagged = marked is not None and marked.iloc[row]
        axes.plot([low, high], [row, row], color=INK, linewidth=1)
        axes.plot(middle, row, "X" if flagged else "o", color=RED if flagged else BLUE, markersize=7 if flagged else 5)
    end = max(axes.get_xlim()[1], 0.1)
    axes.set_xlim(-0.04 * end, end)


def before_and_after(result: Result, table: pd.DataFrame) -> Iterator[Picture]:
    own = table[table["role"].isin(["prompt", "paraphrase"])].head(MOST_PROMPTS)
    if len(own):
        wanted, old = own[["answer", "old_answer"]].iloc[0]
        columns = {"probability": f"wanted: {short(wanted, 12)}"}
        columns |= {"old_probability": f"old: {short(old, 12)}"} if old != wanted else {}
        figure, panels = _panels([_short_prompt(each) for each in own["prompt"]], ["probability"] * len(columns), 7)
        for axes, (column, title) in zip(panels, columns.items(), strict=True):
            _draw_changes(axes, own, column, lost=[False] * len(own))
            axes.set_title(title)
        rows = "The top row is the prompt that was given. The edit never saw its paraphrases below. "
        yield Picture("edit_fact", "The edited fact", rows + RINGS if len(own) > 1 else RINGS, figure)

    neighbours = table[table["role"] == "neighbour"]
    if len(neighbours):
        gain = neighbours["probability_after"] - neighbours["probability_before"]
        worst = neighbours.assign(gain=gain).sort_values(["greedy_after", "gain"]).head(MOST_PROMPTS)
        figure, (axes,) = _panels([_short_prompt(each) for each in worst["prompt"]], ["probability"], 7)
        _draw_changes(axes, worst, "probability", lost=(~worst["greedy_after"]).tolist())
        caption = f"Other facts that the model knew, each with its own answer. {RINGS} A cross is no longer right."
        if len(neighbours) > MOST_PROMPTS:
            caption += f" These are the {len(worst)} of {len(neighbours)} that fare worst."
        yield Picture("edit_neighbours", "Other facts", caption, figure)


def _short_prompt(prompt: str) -> str:
    """Shorten a prompt in the middle, since phrasings differ at the start and facts near the end."""
    whole = short(prompt, 10 * LONGEST_PROMPT)
    half = LONGEST_PROMPT // 2
    return whole if len(whole) <= LONGEST_PROMPT else f"{whole[: half - 1]}…{whole[-half:]}"


def _draw_changes(axes: Axes, rows: pd.DataFrame, column: str, lost: list[bool]) -> None:
    for row, (before, after) in enumerate(zip(rows[f"{column}_before"], rows[f"{column}_after"], strict=True)):
        axes.plot([before, after], [row, row], color=GREY, linewidth=1)
        axes.plot(before, row, "o", markerfacecolor="white", markeredgecolor=GREY, markersize=7)
        marker, colour, size = ("X", RED, 7) if lost[row] else ("o", BLUE, 4)
        axes.plot(after, row, marker, color=colour, markersize=size)
    axes.set(xlim=(-0.08, 1.08), xticks=[0, 0.5, 1], xticklabels=["0", "0.5", "1"])


def _panels(labels: Sequence[str], titles: Sequence[str], fontsize: int = 9) -> tuple[Figure, list[Axes]]:
    """Return a panel for each title, side by side. They share a row for each label, from the top down."""
    figure = new_figure(0.9 + 1.2 * ROW * len(labels))
    panels = list(figure.subplots(1, len(titles), sharey=True, squeeze=False)[0])
    for axes, title in zip(panels, titles, strict=True):
        axes.grid(axis="y")
        axes.set_xlabel(title)
        axes.xaxis.set_major_locator(MaxNLocator(3, steps=[1, 2, 5, 10]))
    panels[0].set_yticks(range(len(labels)), labels, fontsize=fontsize)
    panels[0].set_ylim(len(labels) - 0.5, -0.5)
    return figure, panels
