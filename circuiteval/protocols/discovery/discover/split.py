"""Which prompts rank and which are held out; and the folds of those that rank.

1. Prompts that must stay together form a cluster: copies of one text, the phrasings of one fact, a pair in which
   each is the other's counterfactual, and with `split_by` all prompts of a template or an answer.
2. Put the clusters in a random order. Single prompts go by template and then by answer, so both sides get their share
   of each.
3. Walk through them, and hold a cluster out if that brings the held-out share of those so far nearer to the one asked.
"""

from collections.abc import Hashable, Sequence
from typing import Literal

import numpy as np

from circuiteval.core import InputError, counted, note
from circuiteval.core.seeds import Stream, generator
from circuiteval.prompts import MIN_GROUP, PromptSet
from circuiteval.protocols import RunContext
from circuiteval.stats import Resample, Sample, interval
from circuiteval.stats.sample import numbered

FOLDS = 20
HOW_TO_GET_MORE = {
    "template": "Name each row's `template`, or raise prompts.n if a task has more",
    "answer": "Add prompts with other answers",
}

SplitBy = Literal["prompt", "template", "answer"]


def split(context: RunContext, share: float, split_by: SplitBy) -> tuple[PromptSet, PromptSet]:
    """Return the ranking prompts and the held-out ones, which are about `share` of all."""
    prompts = context.prompts
    if not share:
        return prompts, prompts.only([])
    clusters = _clusters(context, split_by)
    rng = generator(context.seed, Stream.HELD_OUT)
    order = rng.permutation(clusters.max() + 1)
    if split_by == "prompt":
        first = np.unique(clusters, return_index=True)[1]
        answers = numbered([item.answers for item in prompts.items])
        turn = rng.permutation(answers.max() + 1)[answers]
        order = np.array(sorted(order, key=lambda each: (prompts.items[first[each]].group, turn[first[each]])))
    chosen = np.zeros(len(order), dtype=bool)
    owed = 0.0
    for cluster, size in zip(order, np.bincount(clusters)[order].tolist(), strict=True):
        owed += share * size
        if owed > size / 2:
            chosen[cluster] = True
            owed -= size
    ranking, held_out = (prompts.only(np.flatnonzero(side)) for side in (~chosen[clusters], chosen[clusters]))
    _check_sides(context, split_by, [ranking, held_out], len(order))
    return ranking, held_out


def note_unlike_sides(seen: RunContext, unseen: RunContext, within: float) -> None:
    """Warn where the model's own LD differs between the sides: clearly, and by more than the share `within`."""
    ranking, held_out = (side.runs([side.selection])[0].full["ld"] for side in (seen, unseen))
    both = Sample.joined([seen.sample, unseen.sample])

    def difference(resample: Resample) -> np.ndarray:
        means = resample.mean_where(np.concatenate([ranking, held_out]), both.labels[:, None] == np.arange(2))
        return means[:, 1] - means[:, 0]

    low, high = interval(difference, both, seen.seed) or (0, 0)
    if (low > 0 or high < 0) and abs(held_out.mean() / ranking.mean() - 1) > within:
        note(
            f"The two sides are unlike: the model's own LD is {ranking.mean():.2f} on the ranking prompts, and "
            f"{held_out.mean():.2f} on the held-out ones. A small circuit may follow that only in part, so its "
            "held-out faithfulness can depend on the split. Run several seeds, and report them all."
        )


def folds_of(prompts: PromptSet, seed: int) -> np.ndarray:
    """Return each prompt's fold, drawn at random. Copies share one, and so do the phrasings of a fact."""
    clusters = _copies(prompts)
    return generator(seed, Stream.FOLDS).permutation(clusters.max() + 1)[clusters] % FOLDS


def _clusters(context: RunContext, split_by: str) -> np.ndarray:
    """Return the number of each prompt's cluster, or refuse prompts that are all one cluster."""
    items = context.prompts.items
    if split_by == "prompt":
        return _copies(context.prompts)
    # A template's orders, such as ABBA and BABA, are one sentence frame.
    keys = [item.prompt.frame if split_by == "template" else item.answers for item in items]
    clusters = _clusters_sharing(keys, [item.tokens for item in items])
    if not clusters.any():
        cause = f"these prompts have one {split_by}" if len(set(keys)) == 1 else "copies of a prompt join them all"
        raise InputError(
            f"protocol.split_by={split_by} needs two {split_by}s or more to put on different sides, and {cause}. "
            f"{HOW_TO_GET_MORE[split_by]}, or use protocol.split_by=prompt."
        )
    return clusters


def _copies(prompts: PromptSet) -> np.ndarray:
    """Return cluster numbers that join copies of a text, mirrored pairs, and the phrasings of a fact."""
    pairs = [frozenset([item.tokens, item.counterfactual]) for item in prompts.items]
    copies = _clusters_sharing(pairs, [item.tokens for item in prompts.items]).tolist()
    return _clusters_sharing(copies, [item.prompt.fact or item.tokens for item in prompts.items])


def _clusters_sharing(one: Sequence[Hashable], other: Sequence[Hashable]) -> np.ndarray:
    """Return cluster numbers that join the prompts which share either key."""
    from scipy.sparse import coo_array, csgraph

    first = numbered(one)
    second = numbered(other) + len(one)
    links = coo_array((np.ones(len(one)), (first, second)), shape=(2 * len(one),) * 2)
    return numbered(csgraph.connected_components(links, directed=False)[1][first].tolist())


def _check_sides(context: RunContext, split_by: SplitBy, sides: Sequence[PromptSet], clusters: int) -> None:
    """Refuse sides that are too small, or that lack what the ablation needs."""
    distinct = [len({item.tokens for item in side.items}) for side in sides]
    if min(distinct) < MIN_GROUP:
        of = "" if split_by == "prompt" else f", of {counted(clusters, split_by)},"
        raise InputError(
            f"There are too few prompts to split: {len(context.prompts)}{of} leave {distinct[0]} distinct ones to rank "
            f"on and {distinct[1]} to hold out, and each side needs {MIN_GROUP}. Give more, change protocol.held_out, "
            "or set it to 0 to rank on all."
        )
    for side in sides:
        context.ablation.reference(side)
