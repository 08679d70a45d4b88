"""Which token of its counterfactual each position of a prompt reads.

1. Texts of one length pair up position by position. Otherwise difflib finds their equal blocks, which map one to one.
2. A block that differs is aligned from its end, since a word's last token holds the whole word.
3. The prompt's surplus tokens take the first token of the counterfactual's block, or the token before an empty one.
"""

from collections.abc import Sequence
from difflib import SequenceMatcher


def align(tokens: Sequence[int], counterfactual: Sequence[int]) -> tuple[int, ...]:
    """Return, for each position of a prompt, the position of its counterfactual that it reads."""
    if len(tokens) == len(counterfactual):
        return tuple(range(len(tokens)))
    read: list[int] = []
    for _, start, end, first, stop in SequenceMatcher(None, tokens, counterfactual, autojunk=False).get_opcodes():
        # With no BOS, nothing may come before an empty block.
        earliest = first if stop > first else max(first - 1, 0)
        read += [max(stop - (end - position), earliest) for position in range(start, end)]
    return tuple(read)


def align_peer(tokens: Sequence[int], peer: Sequence[int]) -> list[int]:
    """Align another prompt as a counterfactual is, but pair first token with first and last with last.

    A first token's activations are far larger than any other's, and the answer is read at the last.
    """
    inner = [max(position, 1) for position in align(tokens, peer)[1:-1]]
    return [0, *inner, len(peer) - 1] if len(tokens) > 1 else [0]
