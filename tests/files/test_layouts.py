"""Model-written files in other tools' layouts, against their right readings."""

from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

from circuiteval.circuits.readers.files import circuit_from_data, read_circuit
from circuiteval.core import InputError, gathered_caveats, gathered_method_notes
from circuiteval.files.tables import TableSettings
from circuiteval.models import read_model_info
from circuiteval.prompts.readers.files import read_prompts
from circuiteval.prompts.tokenizing.tokenize import tokenize_prompts
from circuiteval.protocols.evals.datasets import read_facts, read_topics

FILES = Path(__file__).parents[1] / "fixtures" / "layouts"
MIB = FILES / "mib_ioi.jsonl"


def expected(name):
    return FILES / "expected" / f"{Path(name).stem}.jsonl"


def with_caveats(read, *given):
    with gathered_caveats() as notes:
        return read(*given), " ".join(notes)


@pytest.mark.real
@pytest.mark.parametrize(
    ("name", "layout"),
    [
        ("eap_greater_than.csv", "greater-than task"),
        ("eap_gender.csv", "gender task"),
        ("eap_fact.csv", "fact task"),
        ("eap_hypernymy.csv", "hypernymy task"),
        ("feature_circuits.json", "feature-circuits"),
        ("mib_ioi.jsonl", "MIB"),
        ("edge_pruning_gp.jsonl", "Edge-Pruning"),
    ],
)
def test_prompts(name, layout):
    tokenizer = read_model_info("openai-community/gpt2").tokenizer
    with gathered_method_notes() as notes:
        got, want = (tokenize_prompts(read_prompts(path), tokenizer) for path in (FILES / name, expected(name)))
    assert [item.content[1:] for item in got.items] == [item.content[1:] for item in want.items]
    assert len({item.prompt.template for item in got.items}) == 1 and f"{layout}:" in " ".join(notes)


def test_a_refusal_lists_the_fields_and_shows_the_mapping():
    with pytest.raises(InputError) as caught:
        read_prompts(FILES / "eap_sva.csv")
    assert "'clean', 'corrupted', 'group' and 'plural'" in str(caught.value)
    assert "'prompts.columns={answer:FIELD,wrong:FIELD}'" in str(caught.value)
    with pytest.raises(InputError, match=r"'x\.base' and 'gold'.*\{answer:gold,prompt:FIELD,wrong:FIELD\}"):
        read_prompts([{"x": {"base": "a"}, "gold": "b"}], TableSettings(columns={"answer": "gold"}))


def test_unread_fields_are_all_named_or_counted():
    assert read_prompts(FILES / "many_unread.csv")[0].notes[0].count("col_") == 12
    row = {"prompt": "a", "answer": "b", "wrong": "c"} | {f"x{i}": 1 for i in range(30)}
    assert read_prompts([row])[0].notes[0].endswith("'x19' and 10 more.")
    unread = read_prompts(MIB)[0].notes[0]
    assert (
        "'metadata', 'abc_counterfactual', 's2_io_flip_counterfactual.choices'" in unread
        and "'answer_key'" not in unread
    )


def test_another_of_mibs_counterfactuals_can_be_chosen():
    columns = TableSettings(columns={"counterfactual": "abc_counterfactual.prompt"})
    for prompts in (read_prompts(MIB, counterfactual="abc"), read_prompts(MIB, columns)):
        assert (prompts[0].answer, prompts[0].wrong) == (("Anna",), ("Mark",))
        assert prompts[0].counterfactual.endswith("Kate passed a map to")
    assert read_prompts(MIB, TableSettings(columns={"counterfactual": None}))[0].counterfactual is None
    with pytest.raises(InputError, match="abc, s2_io_flip"):
        read_prompts(MIB, counterfactual="other")


@pytest.mark.parametrize("flatten", [pd.DataFrame, pd.json_normalize])
def test_nested_fields_survive_a_csv(tmp_path, flatten):
    flatten(pd.read_json(MIB, lines=True).to_dict("records")).to_csv(tmp_path / "mib.csv")
    got, want = ([replace(p, row=0, notes=()) for p in read_prompts(path)] for path in (tmp_path / "mib.csv", MIB))
    assert got == want


def test_a_mapped_field_is_no_longer_read_under_its_own_name():
    row = {"prompt": "a", "answer": "b", "answer_id": 7, "counterfactual": "c", "options": ["d", "e"], "pick": 1}
    (prompt,) = read_prompts(
        [row], TableSettings(columns={"answer": "options.pick", "wrong": ["options", "counterfactual"]})
    )
    assert (prompt.answer, prompt.wrong, prompt.counterfactual) == (("e",), ("d", "c"), None)
    assert "'answer' and 'answer_id'" in prompt.notes[0]
    with pytest.raises(InputError, match="Row 1: `options` has 2 entries, and `pick`, which is -1"):
        read_prompts([row | {"pick": -1}], TableSettings(columns={"answer": "options.pick", "wrong": "options"}))


@pytest.mark.parametrize(
    ("name", "layout", "unread"),
    [
        ("rome_known.json", "ROME", "'prediction'"),
        ("easyedit.json", "EasyEdit", "'target_new'"),
        ("counterfact.json", "CounterFact", "'requested_rewrite.target_new'"),
        ("lre.json", "LRE", "'name' and 'properties'"),
    ],
)
def test_facts(name, layout, unread):
    with gathered_method_notes() as of_setup:
        facts, caveats = with_caveats(read_facts, FILES / name)
    assert facts == read_facts(expected(name))
    assert f"{layout}:" in " ".join(of_setup) and unread in caveats


def test_repeats_are_dropped_with_a_caveat():
    facts, caveats = with_caveats(read_facts, FILES / "rome_known_repeat.json")
    assert facts == read_facts(expected("rome_known")) and "Repeated facts" in caveats
    rows = [{"topic": topic, "question": "Why?", "by": "me"} for topic in ("neutral", "law", "Law")]
    questions, caveats = with_caveats(read_topics, rows)
    assert len(questions) == 2 and "Row 3 repeats row 2" in caveats and "'by'" in caveats


def test_facts_that_pandas_wrote():
    facts, caveats = with_caveats(read_facts, FILES / "facts_from_pandas.csv")
    assert [(fact.answer, list(fact.paraphrases)) for fact in facts] == [("1066", ["1"]), ("Lima", ["1"])]
    assert all(
        said in caveats for said in ("1066.0 was read as 1066", "'paraphase_2' looks like", "'paraphrase_count'")
    )


def test_an_answer_keeps_a_decimal_that_pandas_didnt_add(tmp_path):
    (tmp_path / "a.csv").write_text("prompt,answer\nWeb,2.0\nLegs,8")
    assert (
        read_facts(tmp_path / "a.csv")[0].answer == read_facts([{"prompt": "Web", "answer": "2.0"}])[0].answer == "2.0"
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ((FILES / "pandas_pairs.csv").read_text(), "header that pandas gives"),
        (",0,1\n0,9,9\n1,9,6", "header that pandas gives"),
        ("0;1\n9;9\n9;6", "header that pandas gives"),
        ((FILES / "score_matrix.csv").read_text(), "matrix"),
        ("0.6 0.3 0.1\n0.2 0.4 0.7", "matrix"),
        (",0,1,2\n0,1.5,0.2,3.1\n1,2.5,0.7,1.1", "matrix"),
        ("layer,h0,h1,h2\nL0,1.5,0.25,-3.1\nL1,2.5,0.7,1.1", "matrix"),
        ("[[1.5, 0.05, 3.1], [2.5, 0.7, 1.1]]", "matrix"),
    ],
)
def test_a_header_or_a_matrix_never_becomes_heads(tmp_path, text, message):
    (tmp_path / "c.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_circuit(tmp_path / "c.csv")


def test_lines_of_heads_that_could_be_a_matrix_get_a_caveat(tmp_path):
    (tmp_path / "c.txt").write_text("9.9 9.6 10.0\n10.7 11.10 8.6")
    circuit = read_circuit(tmp_path / "c.txt")
    assert len(circuit.nodes) == 6 and "not as a matrix" in circuit.caveats[0]


def test_acdc_writes_an_mlp_as_a_head_of_none(tmp_path):
    circuit = read_circuit(FILES / "acdc_roles_none.json")
    assert set(map(str, circuit.nodes)) == {"L0H1", "M0", "M1", "L7H10", "L9H1", "M9", "M10"}
    for name in ("c.txt", "c.yaml"):
        (tmp_path / name).write_text("[(0, 1), (3, None)]")
        assert list(map(str, read_circuit(tmp_path / name).nodes)) == ["L0H1", "M3"]


def test_a_circuits_repeats_get_a_caveat():
    assert "count once: 'L1H2'" in circuit_from_data(["L1H2", "M0", "1.2"], "c").caveats[0]
    assert (
        "count once: 'input->M0'" in circuit_from_data(["input->M0", "M0->logits", "input->m0"], "c").wiring.caveats[0]
    )
    assert circuit_from_data({"a": ["L1H2"], "b": ["L1H2"]}, "c").caveats == ()
