"""Attention from some cells of a prefix tree."""

import numpy as np
from jaxtyping import Int
from torch import Tensor

from circuiteval.engine.network import Block, ByHead, ByPrompt, Network
from circuiteval.engine.prefix_tree import PrefixTree

Slots = Int[np.ndarray, "group _slot"]
QUERIES_IN_A_GROUP = 64
MOSTLY_SHARED = 4  # from so many copies of the average cell's keys, a group for each prompt is too wasteful


class Attention:
    """The index work for one set of query cells, which any layer can then reuse.

    The queries attend in groups, each with a copy of the keys that it sees. A group is one prompt's queries or, where
    prompts share most of their cells, those of several prompts.
    """

    def __init__(self, network: Network, tree: PrefixTree, queries: Int[np.ndarray, " query"]) -> None:
        order = np.argsort(queries)
        cells = queries[order]
        by_prompt = tree.of.size < MOSTLY_SHARED * len(tree) or tree.of.shape[1] < QUERIES_IN_A_GROUP // 2
        groups = tree.prompt[cells] if by_prompt else np.arange(len(cells)) // QUERIES_IN_A_GROUP
        _, first, which, counts = np.unique(groups, return_index=True, return_inverse=True, return_counts=True)
        # Each group's queries side by side; spare slots repeat its last one.
        slots = order[first[:, None] + np.minimum(np.arange(counts.max()), counts[:, None] - 1)]
        keys, back = (_own_keys if by_prompt else _joint_keys)(tree, queries[slots])
        self.slots = network.upload(slots)
        self.keys = network.upload(keys)
        self.visible = network.visible(back[:, None])
        answers = np.empty_like(order)
        answers[order] = which * counts.max() + np.arange(len(queries)) - first[which]
        self.answers = network.upload(answers)

    def __call__(self, block: Block, q: ByHead, k: ByHead, v: ByHead) -> ByHead:
        """Return z at the queries, from their q, and from the k and v of all cells."""
        visible = self.visible[block.window]
        z = block.attend(_spread(q, self.slots), _spread(k, self.keys), _spread(v, self.keys), visible)
        return z.transpose(1, 2).flatten(0, 1).index_select(0, self.answers)


def _own_keys(tree: PrefixTree, queries: Slots) -> tuple[Slots, Int[np.ndarray, "group query key"]]:
    """Return the cells of each group's one prompt, and how far each lies behind each query."""
    positions = tree.position[queries]
    width = positions.max() + 1
    return tree.of[tree.prompt[queries[:, 0]], :width], positions[..., None] - np.arange(width)


def _joint_keys(tree: PrefixTree, queries: Slots) -> tuple[Slots, Int[np.ndarray, "group query key"]]:
    """Return the cells of each group's prompts, and how far each lies behind each query: -1 if in another prompt."""
    prompts = tree.prompt[queries]
    seen = np.zeros((len(queries), len(tree)), dtype=bool)
    for marks, own in zip(seen, prompts, strict=True):
        marks[tree.of[np.unique(own)]] = True
    keys = np.argsort(~seen, axis=1, kind="stable")[:, : seen.sum(axis=1).max()]
    positions = tree.position[keys][:, None]
    on_its_path = tree.of[prompts[..., None], positions] == keys[:, None]
    return keys, np.where(on_its_path, tree.position[queries][..., None] - positions, -1)


def _spread(rows: ByHead, index: Int[Tensor, "prompt position"]) -> ByPrompt:
    return rows.index_select(0, index.flatten()).unflatten(0, index.shape).transpose(1, 2)
