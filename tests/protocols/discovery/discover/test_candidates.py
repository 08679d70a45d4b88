"""Which positions are ranked, and how their pairs become a circuit."""

from dataclasses import replace

import numpy as np
import pytest

from circuiteval import InputError, catalogue
from circuiteval.circuits import NodeGraph
from circuiteval.prompts import END, PromptSet, other_than
from circuiteval.protocols.discovery.discover.candidates import Candidates, candidates_of
from circuiteval.protocols.framework.positions import ranked_positions
from tests.engine.helpers import prompt_set
from tests.prompts.templates.measure import GPT2, tokenizer_of


def named(*positions):
    """Prompts of seven tokens with these named ones."""
    items = prompt_set(n=5, lengths=(6,)).items[: len(positions)]
    return PromptSet(replace(item, positions=own) for item, own in zip(items, positions, strict=True))


@pytest.mark.parametrize(
    ("positions", "ranked"),
    [
        ([{"A": 1}, {"A": 2}], ["A", "A+1", END]),
        ([{"A": 1, "B": 2}, {"A": 3, "B": 4}], ["A", "B", "B+1", END]),  # A+1 is always B
        ([{"A": 5}, {"A": 5}], ["A", END]),  # A+1 is always END
        ([{"A": 4}, {"A": 6}], ["A", END]),  # A+1 lies past the end of one prompt
        ([{"A": 1, "B": 4}, {"A": 1}], ["A", "A+1", END]),  # one prompt lacks B
        ([{}, {}], [END]),
    ],
)
def test_true_ranks_each_position_that_all_prompts_have_once_and_leaves_no_token_out(positions, ranked):
    prompts = named(*positions)
    assert ranked_positions(prompts, True) == (*ranked, other_than(ranked))
    for item in prompts.items:
        assert {index for name in ranked_positions(prompts, True) for index in item.indices_of(name)} == set(range(7))


def test_a_list_is_taken_as_it_is_and_other_is_what_it_leaves_out():
    prompts = named({"A": 1, "B": 3}, {"A": 2, "B": 4})
    assert ranked_positions(prompts, ["END-1", "A", "A"]) == ("END-1", "A")
    assert ranked_positions(prompts, ["OTHER", "A"]) == ("A", other_than(["A"]))
    assert ranked_positions(prompts, False) == ()


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        (["B"], "'B', which not every prompt has. They all have A and END"),
        (["END+1"], "not every prompt has"),
        (["A+1", "END"], r"'A\+1' is 'END'"),
        (["OTHER"], "names no position"),
    ],
)
def test_a_list_that_cant_be_ranked_is_refused(asked, message):
    with pytest.raises(InputError, match=message):
        ranked_positions(named({"A": 5, "B": 3}, {"A": 5}), asked)


def test_pairs_make_a_selection_and_are_found_in_it_again():
    candidates = Candidates(NodeGraph("heads", 1, 4), ("X", END))
    selection = candidates.select(np.array([6, 1, 2]))
    assert selection.members == {"L0H1": ("X",), "L0H2": (END, "X")}
    assert sorted(candidates.held_by(selection)) == [1, 2, 6]


def test_a_token_at_two_positions_counts_for_the_stronger_pair():
    candidates = candidates_of(NodeGraph("heads", 1, 3), named({"S": 6}, {"S": 4}), True)
    assert candidates.places == [("S",), (END,), ("OTHER(S/END)",), ("S", END)]
    # Each head's score at S alone, at the token that is both, and at END alone. In the last head they cancel.
    alone, shared, last = np.array([[3.0, 0, 4], [2, 5, -2], [0, 1, 3]])
    at_places = np.concatenate([alone + shared, shared + last, np.zeros(3), alone + shared + last])
    (sums,) = candidates.sums_from(at_places[None])
    assert sums.reshape(3, 3)[:2].tolist() == [[5, 0, 2], [0, 6, 1]]


@pytest.mark.real
@pytest.mark.parametrize("name", catalogue.task_names())
def test_the_positions_that_are_ranked_on_a_tasks_easy_prompts_exist_at_every_level(name):
    task = catalogue.task(name)
    words = tokenizer_of(GPT2)
    positions = ranked_positions(task.draw(words, 60, 0), True, task)
    for level in task.levels:
        task.draw(words, 40, 0, level).require(positions)
    assert len(positions) > 2
