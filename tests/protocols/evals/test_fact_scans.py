"""The next steps that a flagged fact offers."""

import pytest

from circuiteval import evaluate
from tests.protocols.evals.helpers import scan

pytestmark = pytest.mark.slow


def test_a_flag_offers_its_steps_on_the_users_own_facts(evals):
    path = evals.protocols["consistency"].settings["facts"]
    row = evals.tables["consistency.flagged"].iloc[0]
    change, *_, wrong = evals.protocols["consistency"].flagged
    trace, discover, edit = change.steps
    case = {f"protocol.{key}": row[key] for key in ("prompt", "subject", "answer")}
    assert trace.overrides == case | {"protocol.anchor": row["anchor"]}
    assert discover.overrides == {"prompts": "facts", "prompts.domain": "d", "prompts.path": path}
    assert (edit.protocol, edit.overrides) == ("edit", case | {"protocol.facts": path})
    assert wrong.steps[-1].overrides["protocol.answer"] == "Z"
    assert [step.protocol for step in evals.protocols["boundary"].flagged[0].steps] == ["logit_lens", "discover"]


def test_no_step_needs_facts_that_a_command_cant_give(tiny_model, facts, tmp_path):
    result = evaluate(tiny_model, protocols="consistency", settings={"protocol.facts": facts})
    assert {step.protocol for flag in result.protocols["consistency"].flagged for step in flag.steps} == {
        "causal_trace"
    }
    too_few = scan(tiny_model, tmp_path, "boundary", [fact | {"paraphrases": None} for fact in facts[:9]])
    assert [step.protocol for step in too_few.protocols["boundary"].flagged[0].steps] == ["logit_lens"]
