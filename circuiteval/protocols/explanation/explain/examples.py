"""What is shown on single prompts: the groups' attention on a typical one, and those on which a neuron fires most."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from circuiteval.circuits import HEADS
from circuiteval.core import quoted
from circuiteval.core.positions import names_in, position_label
from circuiteval.engine import analyses
from circuiteval.models.token_labels import token_label, token_labels
from circuiteval.prompts import TokenizedPrompt
from circuiteval.protocols.explanation.explain.measuring import Measurer, Part

TOP_PROMPTS = 3
TOP_TOKENS = 5


def typical_prompt(measurer: Measurer) -> TokenizedPrompt:
    """Return the prompt with the median LD."""
    middle = np.argsort(measurer.full, kind="stable")[len(measurer.full) // 2]
    return measurer.context.prompts.items[measurer.on[middle]]


def position_table(measurer: Measurer, example: TokenizedPrompt) -> pd.DataFrame:
    """Return each position's token in the example, in the order of its text. The other tokens come first."""
    labels = token_labels(measurer.context.tokenizer, example.tokens)
    indices = {name: -1 if names_in(name) else example.index_of(name) for name in measurer.positions}
    return pd.DataFrame(
        {"position": position_label(name), "index": index, "token": labels[index] if index >= 0 else ""}
        for name, index in sorted(indices.items(), key=lambda pair: pair[1])
    )


def attention_table(measurer: Measurer, groups: Mapping[str, Part], example: TokenizedPrompt) -> pd.DataFrame | None:
    """Return each group's attention from its position to each of the example's tokens, as the mean of its heads."""
    heads = measurer.heads
    if not heads or (read := analyses.nodes.attention_of(measurer.context.engine, [example.tokens], heads)) is None:
        return None
    tokens = pd.DataFrame(
        enumerate(token_labels(measurer.context.tokenizer, example.tokens)), columns=["index", "token"]
    )
    tables = []
    for name, (nodes, position) in groups.items():
        rows = [heads.index(node) for node in nodes if node.kind == HEADS]
        if rows and (queries := [index for index in example.indices_of(position) if index]):
            attention = read[0, rows][:, queries].mean(axis=(0, 1), dtype=float)
            tables.append(tokens.assign(group=name, attention=attention, is_query=tokens["index"].isin(queries)))
    return pd.concat(tables, ignore_index=True) if tables else None


def neuron_tables(measurer: Measurer, placed: Sequence[Part]) -> tuple[dict[str, str], pd.DataFrame]:
    """Return the tokens that each neuron promotes, and the prompts on which it is most active.

    A gated neuron can fire with either sign. It is read with the sign of its value that is furthest from 0.
    """
    context = measurer.context
    neurons = [part.nodes[0] for part in placed]
    positions = tuple(part.position for part in placed)
    every = np.arange(len(context.prompts))
    values = analyses.nodes.neuron_values(measurer.runner, neurons, positions, every)
    promotes = {}
    tables = []
    for neuron, own in zip(neurons, values.T.astype(float), strict=True):
        sign = -1.0 if own[np.abs(own).argmax()] < 0 else 1.0
        tokens = analyses.nodes.promoted_tokens(context.engine.model, neuron, sign, TOP_TOKENS)
        promotes[str(neuron)] = ", ".join(quoted(token_label(context.tokenizer, token)) for token in tokens)
        top = np.argsort(-sign * own, kind="stable")[:TOP_PROMPTS]
        table = context.prompt_table({"activation": own[top], "rank": np.arange(len(top)) + 1}, on=top)
        tables.append(table.sort_values("rank").assign(node=str(neuron))[["node", "row", "prompt", "activation"]])
    return promotes, pd.concat(tables, ignore_index=True)
