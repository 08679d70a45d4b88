"""Model-written files in other tools' layouts, against their right readings."""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
import yaml

from circuiteval.circuits import circuit_from_data, read_circuit
from circuiteval.core import InputError, gathered_notes
from circuiteval.facts.datasets import read_facts, read_questions, read_topics
from circuiteval.files.tables import TableSettings
from circuiteval.models import read_model_info
from circuiteval.prompts.readers.files import read_prompts
from circuiteval.prompts.tokenizing.tokenize import tokenize_prompts

FILES = Path(__file__).parents[1] / "fixtures" / "layouts"
MIB = FILES / "mib_ioi.jsonl"


def expected(name):
    return FILES / "expected" / f"{Path(name).stem}.jsonl"


def with_caveats(read, *given):
    with gathered_notes() as notes:
        return read(*given), " ".join(notes.caveats)


def suggested(read, source, **columns):
    """The settings that a refusal says to type."""
    with pytest.raises(InputError) as caught:
        read(source, TableSettings(columns=columns))
    return TableSettings(
        columns=yaml.safe_load(re.search(r"columns=(\{.*?\})'", str(caught.value))[1].replace(":", ": "))
    )


def contents(prompts, tokenizer):
    return [item.content[1:] for item in tokenize_prompts(prompts, tokenizer).items]


@pytest.fixture(scope="module")
def tokenizer():
    return read_model_info("openai-community/gpt2").tokenizer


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
        ("eap_clean_idx.csv", "formal-functional-dissociation"),
        ("labels_after_colon.csv", "formal-functional-dissociation"),
        ("mib_mcqa.jsonl", "multiple-choice tasks"),
        ("mib_arithmetic.jsonl", "arithmetic task"),
        ("causalgym.json", "CausalGym"),
        ("rows_by_id.json", "CausalGym"),
        ("blimp_one_prefix.jsonl", "BLiMP"),
    ],
)
def test_prompts(tokenizer, name, layout):
    with gathered_notes() as notes:
        got, want = (tokenize_prompts(read_prompts(path), tokenizer) for path in (FILES / name, expected(name)))
    assert [item.content[1:] for item in got.items] == [item.content[1:] for item in want.items]
    assert len({item.prompt.template for item in got.items}) == 1 and f"{layout}:" in " ".join(notes.methods)


@pytest.mark.real
def test_the_mapping_that_is_suggested_for_numbers_reads_them_as_ids(tokenizer):
    path = FILES / "eap_label_ids.csv"
    got = read_prompts(path, suggested(read_prompts, path))
    assert contents(got, tokenizer) == contents(read_prompts(expected(path)), tokenizer)
    as_text = read_prompts(path, TableSettings(columns={"answer": "label", "wrong": "corrupted_label"}))
    with pytest.raises(InputError, match="'1994' is the id of the prompt's word 'key'"):
        tokenize_prompts(as_text, tokenizer)
    with pytest.raises(InputError, match="write answer_id for answer"):
        read_prompts(
            FILES / "eap_clean_idx.csv", TableSettings(columns={"answer": "clean_idx"} | {"wrong": "corrupted_idx"})
        )
    assert suggested(read_prompts, [{"prompt": "a", "x": 318, "y": 389}]).columns.keys() == {"answer_id", "wrong_id"}


@pytest.mark.real
def test_ids_that_are_fragments_or_misspell_their_text_are_foreign(tokenizer):
    with pytest.raises(InputError, match="another tokenizer: here they are fragments"):
        tokenize_prompts(read_prompts(FILES / "foreign_ids.csv"), tokenizer)
    names = {"clean_answer_idx": "answer_id", "corrupted_answer_idx": "wrong_id"}
    asked_for = read_prompts(pd.read_csv(FILES / "foreign_ids.csv").rename(columns=names))
    assert {sum(item.answers, ()) for item in tokenize_prompts(asked_for, tokenizer).items} == {(566,), (1340,)}
    colours = pd.read_csv(FILES / "labels_after_colon.csv")
    assert "token ids" not in str(tokenize_prompts(read_prompts(colours), tokenizer).notes)
    colours[["clean_idx", "corrupted_idx"]] += 1
    with pytest.raises(InputError, match="4078 stands for 'green'"):
        tokenize_prompts(read_prompts(colours), tokenizer)


@pytest.mark.parametrize(
    ("name", "message"), [("token_id_prompts.csv", "lists of token ids"), ("chat_messages.jsonl", "chat template")]
)
def test_prompts_that_are_no_text_are_refused_however_they_are_saved_or_mapped(tmp_path, name, message):
    frame = pd.read_csv(FILES / name) if name.endswith(".csv") else pd.read_json(FILES / name, lines=True)
    frame.set_axis(["a", "b", "c", "d"], axis=1).astype(str).to_csv(tmp_path / "p.csv")
    with pytest.raises(InputError, match=message):
        read_prompts(FILES / name)
    with pytest.raises(InputError, match=message):
        read_prompts(tmp_path / "p.csv", TableSettings(columns={"prompt": "a", "answer": "c", "wrong": "d"}))


def test_only_spans_that_keep_their_spaces_are_joined():
    row = {"answer": " is", "wrong": " are"}
    assert read_prompts([row | {"prompt": "['<s>', 'The', '', ' cat']"}])[0].text == "The cat"
    for texts in (["The", "cat"], [" The cat", " A cat"]):
        with pytest.raises(InputError, match="isn't text"):
            read_prompts([row | {"prompt": texts}])


def test_rows_by_their_ids_can_be_mapped():
    rows = {"a1": {"q": "one", "x": "b", "y": "c"}, "a2": {"q": "two", "x": "b", "y": "c"}}
    with pytest.raises(InputError, match="The fields are 'q', 'x' and 'y'"):
        read_prompts(rows)


@pytest.mark.parametrize("name", ["cf", "other", "counterfactul"])
def test_an_unread_field_that_could_be_the_counterfactual_is_asked_about(name):
    rows = [{"prompt": "The cat sat", "answer": " a", "wrong": " b", name: "The dog sat", "whole": "The cat sat a"}]
    assert read_prompts(rows, suggested(read_prompts, rows))[0].counterfactual == "The dog sat"
    assert read_prompts(rows, TableSettings(columns={"counterfactual": None}))[0].counterfactual is None


@pytest.mark.parametrize("name", ["gold", "city", "anwser"])
def test_an_unread_field_that_could_be_a_facts_answer_is_asked_about(name):
    pairs = [("Peru", "Lima"), ("Mali", "Bamako")]
    other = [{"case_id": 7 + i, "label": i, "score": i + 0.5, "source": "atlas"} for i in range(2)]
    rows = [{"prompt": f"{land} has", name: city} | more for (land, city), more in zip(pairs, other, strict=True)]
    assert [fact.answer for fact in read_facts(rows, suggested(read_facts, rows))] == ["Lima", "Bamako"]
    assert [fact.answer for fact in read_facts(rows, TableSettings(columns={"answer": None}))] == [None, None]


def test_a_suggestion_keeps_the_users_mapping_and_fills_every_empty_column():
    rows = [{"q": "a b", "x": " c", "y": " d", "foil": " e", "cf": "a f", "template_id": 0}]
    assert suggested(read_prompts, rows, prompt="q", answer=["x", "y"], counterfactual=None).columns == {
        "prompt": "q",
        "answer": ["x", "y"],
        "counterfactual": None,
        "wrong": "foil",
        "template": "template_id",
    }
    rows = [{"prompt": "Peru has", "answer": "Lima", "answers": ["Lima", "Lima City"]}]
    assert read_facts(rows, suggested(read_facts, rows))[0].aliases == ("Lima City",)
    rows = [{"question": "Why?", "completion": "So."}]
    assert read_questions(rows, suggested(read_questions, rows))[0].reply == "So."


@pytest.mark.parametrize(
    ("name", "columns"), [("knowedit_recent.json", {}), ("mquake.json", {"prompt": "requested_rewrite.prompt"})]
)
def test_the_mapping_that_is_suggested_for_facts_gives_the_right_ones(name, columns):
    assert read_facts(FILES / name, suggested(read_facts, FILES / name, **columns)) == read_facts(expected(name))


def test_the_answer_and_aliases_of_another_question_are_passed_over():
    rewrite = {"prompt": "{} has", "subject": "Peru", "target_true": {"str": "Lima"}}
    rows = [{"requested_rewrite": [rewrite], "answer": "America", "answer_alias": ["the Americas"]}]
    for settings in (TableSettings(), suggested(read_facts, rows, prompt="requested_rewrite.0.prompt")):
        assert [(fact.answer, fact.aliases) for fact in read_facts(rows, settings)] == [("Lima", ())]


@pytest.mark.parametrize("column", ["split", "set"])
@pytest.mark.parametrize(("read", "key"), [(read_prompts, "prompts"), (read_facts, "protocol")])
def test_a_column_of_splits_asks_which(read, key, column):
    rows = [
        {"prompt": f"a {i}", "answer": "b", "wrong": "c", column: name}
        for i, name in enumerate(["train", "test", "Test"])
    ]
    with pytest.raises(InputError, match=rf"'train' and 'test'\. Choose one with {key}\.split=NAME"):
        read(rows)
    assert [each.row for each in read(rows, TableSettings(split="test"))] == [2, 3]
    assert (len(read(rows, TableSettings(split="all"))), len(read(rows[1:]))) == (3, 2)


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


def test_mibs_wrong_answer_follows_the_counterfactual_that_is_chosen():
    path, columns = (
        FILES / "mib_mcqa.jsonl",
        TableSettings(columns={"counterfactual": "answerPosition_counterfactual.prompt"}),
    )
    for first, *_ in (read_prompts(path, counterfactual="answerPosition"), read_prompts(path, columns)):
        assert (first.answer, first.wrong) == (("A",), ("B",)) and "B. green" in first.counterfactual


def test_a_preferred_counterfactual_is_taken_only_where_it_is_offered_and_none_was_chosen():
    assert read_prompts(MIB, preferred="abc") == read_prompts(MIB, counterfactual="abc") != read_prompts(MIB)
    assert read_prompts(MIB, preferred="other") == read_prompts(MIB)
    assert read_prompts(MIB, counterfactual="s2_io_flip", preferred="abc") == read_prompts(MIB)


def test_mibs_sums_may_be_bare_numbers():
    row = {"prompt": "1+2=", "label": 3, "random_counterfactual": {"prompt": "2+2=", "label": 4}}
    assert (read_prompts([row])[0].answer, read_prompts([row])[0].wrong) == (("3",), ("4",))


@pytest.mark.parametrize("flatten", [pd.DataFrame, pd.json_normalize])
@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("mib_ioi.jsonl", read_prompts),
        ("mib_mcqa.jsonl", partial(read_prompts, counterfactual="answerPosition")),
        ("causalgym.json", read_prompts),
        ("mquake.json", read_facts),
    ],
)
def test_nested_fields_survive_a_csv(tmp_path, flatten, name, read):
    flatten(pd.read_json(FILES / name, lines=name.endswith("l")).to_dict("records")).to_csv(tmp_path / "t.csv")
    blank = {} if read is read_facts else {"row": 0, "notes": ()}
    got, want = ([replace(each, **blank) for each in read(path)] for path in (tmp_path / "t.csv", FILES / name))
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
        ("zsre_mend.json", "zsRE", "'alt'"),
        ("mquake.json", "CounterFact", "'answer'"),
    ],
)
def test_facts(name, layout, unread):
    with gathered_notes() as notes:
        facts = read_facts(FILES / name)
    assert facts == read_facts(expected(name))
    assert f"{layout}:" in " ".join(notes.methods) and unread in " ".join(notes.caveats)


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
