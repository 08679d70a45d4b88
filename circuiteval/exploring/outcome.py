"""`PromptRun`: what one typed prompt gave, and how it is shown."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from circuiteval.core import printable

if TYPE_CHECKING:
    from circuiteval.reporting.figures.picture import NotebookFigures

SHOWN_TOKENS = 5
RUNS = {"full": "full model", "circuit": "circuit alone", "knockout": "circuit knocked out"}
ABLATION = "Whatever is ablated takes its value on the counterfactual."


@dataclass(frozen=True, repr=False, eq=False)
class PromptRun:
    """One prompt in the runs `full`, `circuit` and `knockout`."""

    tokens: list[str]
    positions: dict[str, int]  # each named position's index among `tokens`
    top_tokens: pd.DataFrame  # `run`, `token` and `probability`, with the likeliest first
    ld: dict[str, float] | None  # by run; None where no answers were given
    attention: dict[str, pd.DataFrame]  # of each of the circuit's heads in the full run, from a row to a column
    notes: list[str]
    queries: Mapping[str, int]  # the row of each head's attention that is drawn

    def plot(self) -> "NotebookFigures":
        """Return the heads' attention, as the figure `attention`."""
        # Importing matplotlib is slow, and printing doesn't need it.
        from circuiteval.reporting.figures.attention import of_heads
        from circuiteval.reporting.figures.picture import NotebookFigures

        rows = {name: np.asarray(pattern)[self.queries[name]] for name, pattern in self.attention.items()}
        return NotebookFigures([lambda: of_heads(rows, self.queries, self.tokens)] if rows else [])

    def _rows(self) -> Iterator[tuple[str, str, str]]:
        """Yield each run's name, its LD and its top tokens."""
        for run, name in RUNS.items():
            top = self.top_tokens[self.top_tokens["run"] == run].head(SHOWN_TOKENS)
            tokens = ", ".join(f"{token!r} {p:.2f}" for token, p in zip(top["token"], top["probability"], strict=True))
            yield name, f"LD {self.ld[run]:.2f}" if self.ld else "", tokens

    def _remarks(self) -> list[str]:
        places = ", ".join(f"{name} is token {i} ({self.tokens[i]!r})" for name, i in self.positions.items())
        return [f"{places}. {ABLATION}" if places else ABLATION, *self.notes]

    def __repr__(self) -> str:
        lines = [f"{name:<21}{ld:<{10 * bool(ld)}}{tokens}" for name, ld, tokens in self._rows()]
        return printable("\n".join([*lines, *self._remarks()]))

    def _repr_html_(self) -> str:
        def cell(text: str) -> str:
            return f'<td style="text-align: left; white-space: pre-wrap">{escape(printable(text))}</td>'

        table = "".join(f"<tr>{''.join(map(cell, filter(None, row)))}</tr>" for row in self._rows())
        remarks = f"<p><small>{escape(printable(' '.join(self._remarks())))}</small></p>"
        figure = self.plot()._repr_html_() if self.attention else ""
        # These classes stop Jupyter from typesetting text between dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore"><table>{table}</table>{remarks}{figure}</div>'
