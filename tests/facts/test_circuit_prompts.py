"""Pairing phrasings with their counterfactuals."""

from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from circuiteval.facts.circuit_prompts import Phrasing, paired


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(3, 4)), min_size=1, max_size=12))
def test_each_phrasing_gets_a_partner_with_another_answer(drawn):
    group = [Phrasing(None, str(i), "", 0, length, (answer,)) for i, (answer, length) in enumerate(drawn)]
    pairs = paired(group, seed=0)
    answers = {each.answer for each in group}
    assert sorted(own.text for own, _ in pairs) == sorted(each.text for each in group if len(answers) > 1)
    assert all(own.answer != other.answer for own, other in pairs)
    if len(answers) == len(group):
        assert Counter(own for own, _ in pairs) == Counter(other for _, other in pairs)


def test_an_answer_is_never_set_against_its_own_beginning():
    assert not paired([Phrasing(None, "a", "", 0, 3, (1,)), Phrasing(None, "b", "", 0, 3, (1, 2))], seed=0)
