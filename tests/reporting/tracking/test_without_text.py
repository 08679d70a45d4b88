"""What leaves the machine. A marker word stands in all that is the user's, and the stand-in keeps every byte."""

import json
import socket
import subprocess
import sys
from dataclasses import replace

import pandas as pd
import pytest

from circuiteval import evaluate, load_result
from circuiteval.reporting.tracking.contents import conclusions_of, config_of, summary_of, whole_tables_of
from circuiteval.reporting.tracking.receipt import receipt_path
from circuiteval.reporting.tracking.without_text import without_text
from tests import command_line, tiny
from tests.protocols.evals.helpers import write_rows
from tests.reporting.helpers import VERSION_1, job, saved, stored, with_own
from tests.reporting.tracking.helpers import logged, run_files

MARK = "zqxmark"
NUMBER = 731906482517


@pytest.fixture
def home(server, tiny_model, tmp_path, monkeypatch):
    """The working directory, with a model and a file that W&B reads by itself."""
    (folder := tmp_path / MARK).mkdir()
    (folder / f"{MARK}-model").symlink_to(tiny_model)
    (folder / "config-defaults.yaml").write_text(f"note:\n  value: {MARK}\n")
    monkeypatch.chdir(folder)
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.delenv("WANDB_DATA_DIR")
    return folder


def model(home):
    return ["model=hf", f"model.name={home / f'{MARK}-model'}", "device=cpu", "engine=hooks"]


def circuit_setup(home):
    rows = [
        {
            "prompt": f"{MARK} {each.text}",
            "counterfactual": f"{MARK} {each.counterfactual}",
            "answer": f"{each.answer[0]} {MARK}",
            "wrong": f"{each.wrong[0]} {MARK}",
            "template": f"{MARK} frame",
        }
        for each in tiny.prompts(n=8)
    ]
    write_rows(home / f"{MARK}1.jsonl", rows)
    write_rows(home / f"{MARK}2.jsonl", rows[1:])
    (home / f"{MARK}.json").write_text(json.dumps({"source": MARK, "roles": {MARK: {"nodes": ["L0H1", "L1H2"]}}}))
    return [*model(home), "circuit=file", f"circuit.path={MARK}.json", "prompts=file", "baseline.sets=2"]


def marked(server):
    """The requests that hold a marker."""
    assert server.sent("UpsertBucket")
    return [each for each in server.received if MARK.encode() in each.lower() or b"%d" % NUMBER in each]


def all_that_is_sent(result):
    public = without_text(result)
    tables = {name: table.to_csv() for name, table in (whole_tables_of(public) | public.tables).items()}
    return str([config_of(public), summary_of(public), conclusions_of(public), tables])


def tables(server, name):
    found = [json.loads(data) for path, data in server.files.items() if f"/media/table/tables/{name}_" in path]
    return [pd.DataFrame(each["data"], columns=each["columns"]) for each in found]


def summaries(server):
    ends = [each for each in server.sent("file_stream") if "wandb-summary.json" in each.get("files", {})]
    return [json.loads(each["files"]["wandb-summary.json"]["content"][-1]) for each in ends]


@pytest.mark.slow
def test_a_sweep_and_its_report_hold_no_text_until_it_is_asked_for(server, home):
    swept = ["-m", "+protocol=c20", f"prompts.path={MARK}1.jsonl,{MARK}2.jsonl", "hydra.sweep.dir=out"]
    assert command_line.run(*swept, f"hydra.sweep.subdir={MARK}${{hydra.job.num}}", *circuit_setup(home)) == 0
    assert command_line.run("report", "out", "--wandb") == 0
    assert marked(server) == []
    of_machine = [socket.gethostname(), sys.prefix, "requirements.txt", "wandb-metadata.json"]
    assert [word for word in of_machine if any(f'"{word}'.encode() in each for each in server.received)] == []

    assert {each["program"] for each in server.sent("UpsertBucket")} == {"circuiteval", None}

    results = list(load_result("out"))
    prompts = [result.tables["c20.prompts"] for result in results]
    numbers = [each.drop(columns=["prompt", "answer", "wrong", "template"]) for each in prompts]
    assert [each.to_dict() for each in tables(server, "c20/prompts")] == [each.to_dict() for each in numbers]
    assert tables(server, "c20/nodes")[0]["node"].tolist() == ["L0H1", "L1H2"]
    config = json.loads(server.sent("UpsertBucket")[0]["config"])
    assert (config["ablation"]["value"], config["config"]["value"]["baseline"]["sets"]) == ("mean", 2)
    assert config["provenance"]["value"]["prompts_hash"] == results[0].provenance["prompts_hash"]
    report = server.sent("upsertView")[0]["spec"].replace("\\", "")
    assert "prompts.path=withheld 1 | prompts.path=withheld 2" in report
    assert "| C20.corrupt_restore |" in report

    server.files.clear()
    assert command_line.run("report", results[0].folder, "--wandb", "--text") == 0
    assert MARK in server.sent("upsertView")[1]["spec"]
    assert [each.to_dict() for each in tables(server, "c20/prompts")] == [prompts[0].to_dict()]
    assert len({each["name"] for each in server.sent("UpsertBucket")}) == 2


@pytest.mark.slow
def test_with_wandb_text_the_tables_are_whole(server, home):
    arguments = ["+protocol=c20", f"prompts.path={MARK}1.jsonl", "hydra.run.dir=out", "wandb.text=true"]
    assert command_line.run(*arguments, *circuit_setup(home)) == 0
    assert marked(server)
    for name, table in load_result("out").tables.items():
        assert [each.to_dict() for each in tables(server, name.replace(".", "/"))] == [table.to_dict()]


@pytest.mark.slow
def test_facts_topics_replies_and_flags_stay_here(server, home):
    facts = [
        {"prompt": f"{word} {MARK} ko", "subject": MARK, "domain": MARK, "paraphrases": {MARK: f"{MARK} {word} li"}}
        for word in ("ba", "mu")
    ]
    facts.append({"prompt": f"ko {NUMBER}", "answer": NUMBER, "paraphrases": {"other": "li ko"}})
    topics = [{"topic": topic, "question": f"{word} {MARK}?"} for topic in ("neutral", MARK) for word in ("ba", "mu")]
    settings = {
        "only": "[consistency,suppression]",
        "consistency.facts": write_rows(home / f"{MARK}-facts.jsonl", facts),
        "consistency.chat_instruction": MARK,
        "suppression.topics": write_rows(home / f"{MARK}-topics.jsonl", topics),
        "suppression.max_tokens": 3,
        "suppression.cut_off_limit": 1,
        "suppression.flag_at": 0,
    }
    own = [f"protocol.{key}={value}" for key, value in settings.items()]
    assert command_line.run("+protocol=evals", *model(home), *own, "hydra.run.dir=out") == 0
    assert marked(server) == []
    result = load_result("out")
    assert MARK in result.protocols["suppression"].flagged[0].text
    assert str(NUMBER) in result.tables["consistency.unknown"]["answer"].item()
    (metrics,) = tables(server, "metrics")
    assert len(set(metrics["metric"])) == len(result.metrics)
    renamed = {each.id for each in result.metrics} - set(metrics["metric"])
    assert renamed == {f"suppression.{MARK}", f"suppression.{MARK}_hedge_ratio"}


@pytest.mark.slow
def test_a_failure_and_the_users_own_metric_stay_here(server, home):
    def fails(logits, rows):
        raise ValueError(rows[0]["prompt"])

    rows = [row | {"prompt": f"{MARK} {row['prompt']}"} for row in command_line.rows_of(tiny.prompts(n=6))]
    rows = [row | {"counterfactual": f"{MARK} {row['counterfactual']}", "positions": {}} for row in rows]
    settings = {"wandb.mode": "online", "baseline.sets": 0, "device": "cpu"}
    with pytest.raises(Exception, match=MARK):
        evaluate(f"{MARK}-model", ["L0H1"], rows, "c22", settings=settings, metrics={MARK: fails}, output="out")
    assert MARK in load_result("out").error
    assert command_line.run("report", "out", "--wandb") == 0
    assert marked(server) == []
    assert summaries(server)[-1]["status"] == load_result("out").status != "ok"
    assert "Jobs that didn't finish" in server.sent("upsertView")[0]["spec"]


@pytest.mark.slow
def test_an_offline_run_holds_no_text_when_it_is_synced_from_wherever_it_is_moved(server, home):
    result = job("mean", 0.9, **{"protocol.prompt": MARK})
    result.tables["faith.prompts"]["prompt"] = result.error = MARK
    logged(result, home / "out", "offline")
    (file,) = run_files((home / "out").rename(home / "moved"))
    subprocess.run([sys.executable, "-m", "wandb", "sync", file.parent], check=True, capture_output=True, timeout=60)
    assert marked(server) == []
    assert [len(each) for each in tables(server, "faith/prompts")] == [24]


@pytest.mark.slow
def test_a_run_that_a_release_left_offline_is_uploaded_without_its_text(server, home):
    result = job("mean", 0.9, **{"protocol.prompt": MARK})
    result.tables["faith.prompts"]["prompt"] = result.choices["circuit"] = MARK
    path = receipt_path(result, saved(result, home / "out"))
    path.parent.mkdir()
    path.write_text(json.dumps({"identity": {"run_id": "old", "run_name": f"faith {MARK}"}}))
    assert command_line.run("report", "out", "--wandb") == 0
    assert marked(server) == []
    assert {each["name"] for each in server.sent("UpsertBucket")} == {"old"}


def test_a_number_that_was_refused_as_an_answer_stays_here():
    result = replace(job("mean", 0.9, **{"protocol.answer": str(NUMBER)}), status="invalid", protocols={}, verdicts={})
    result.config["protocol"] = {"name": "logit_lens", "answer": NUMBER}
    assert str(NUMBER) not in all_that_is_sent(result)


def test_built_in_names_all_stay_and_an_answer_goes_even_where_it_is_a_word_of_ours():
    result = stored()
    result.tables["faith.prompts"]["answer"] = "mean"
    result.config["protocol"]["faith"]["facts"] = {"answer": [1984]}
    result.metrics[0] = replace(result.metrics[0], note=MARK, why_uninformative=MARK)
    public = without_text(result)
    assert [each.id for each in public.metrics] == [each.id for each in result.metrics]
    assert public.tables.keys() == result.tables.keys()
    assert all(set(public.tables[name]) >= set(each.select_dtypes("number")) for name, each in result.tables.items())
    assert "answer" not in public.tables["faith.prompts"]
    assert config_of(public)["config"]["protocol"]["faith"]["facts"] == "withheld"
    assert MARK not in all_that_is_sent(result)


def test_an_unknown_field_is_withheld_and_so_is_a_text_that_is_a_number_or_a_word_of_ours():
    result = stored("faith")
    result.config |= {MARK: MARK, "section": {MARK: [MARK]}}
    result.config["protocol"]["faith"] |= {"answer": NUMBER, "prompt": "mean", "reference": "ioi"}
    result.tables["faith.prompts"]["unknown"] = MARK
    circuit = result.setup.circuit
    selection = circuit.selection.graph.named({"L0H1": [MARK]})
    result.setup = replace(
        result.setup,
        circuit=replace(circuit, selection=selection, name=MARK, source=MARK, score_convention=MARK),
        prompts=replace(result.setup.prompts, dropped_because=[MARK], counterfactual_description=MARK),
        engine=replace(result.setup.engine, note=MARK),
    )
    assert MARK not in all_that_is_sent(result) and str(NUMBER) not in all_that_is_sent(result)
    sent = config_of(without_text(result))["config"]["protocol"]["faith"]
    assert (sent["prompt"], sent["reference"], sent["faithfulness"]) == ("withheld", "ioi", 0.8)


@pytest.mark.parametrize("protocol", ["faith", "suppression", MARK])
def test_a_users_word_in_the_name_of_a_metric_table_or_column_stays_here_whichever_protocol_put_it_there(protocol):
    result = stored("faith")
    ids = [f"{protocol}.{name}" for name in (MARK, f"mean_{MARK}", f"{MARK}_hedge_ratio", f"{MARK}.highest")]
    result.metrics += [replace(result.metrics[0], id=each, protocol=protocol, companion_of=ids[0]) for each in ids]
    labels = {column: [MARK] for column in ("role", "topic", "task", "domain", "template")}
    result.tables[f"{protocol}.by_{MARK}"] = pd.DataFrame({MARK: [1], f"ld_{MARK}": [2], **labels})
    assert MARK not in all_that_is_sent(result)
    public = without_text(result)
    assert len({each.id for each in public.metrics}) == len(result.metrics)
    assert list(public.tables.values())[-1].select_dtypes("number").to_numpy().tolist() == [[1, 2]]


def test_a_name_that_the_user_chose_stays_here_even_if_it_is_made_of_the_codes_words():
    result = with_own(stored("faith"), custom=["logit_error"])
    result.metrics.append(replace(result.metrics[0], id="suppression.logit_error", protocol="suppression"))
    result.tables["mine.prompts"] = pd.DataFrame({"row": [1], "logit_error": [0.5], "role": ["logit_error"]})
    assert "logit_error" not in all_that_is_sent(result)


@pytest.mark.parametrize("name", ["version_1/all", *(f"version_2/{each}" for each in ("edges", "found_nodes", "rome"))])
def test_the_names_that_built_in_protocols_compose_all_stay(name):
    result = load_result(VERSION_1.parent / "releases" / name)
    public = without_text(result)
    assert [each.id for each in public.metrics] == [each.id for each in result.metrics]
    assert public.tables.keys() == result.tables.keys() - {"edit.vectors"}
    assert all(set(each) <= set(result.tables[name]) for name, each in public.tables.items())
