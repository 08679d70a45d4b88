"""The names that the docs show exist, so that a program which follows them keeps working."""

import inspect
import re
from dataclasses import fields, replace
from pathlib import Path

import pytest

import circuiteval
from circuiteval import catalogue, evaluate
from circuiteval.cli.arguments import parse_arguments
from circuiteval.config import RunConfig
from circuiteval.exploring.outcome import PromptRun
from circuiteval.protocols.framework.registry import defaults_of, protocols
from tests import tiny
from tests.command_line import rows_of, run, write_prompts
from tests.protocols.editing.helpers import ROME, edited
from tests.protocols.evals.helpers import facts_it_knows, write_rows
from tests.protocols.follow_ups.features.helpers import features, saved
from tests.protocols.specificity import two_tasks

ROOT = Path(__file__).parents[1]
# The architecture shows the inside, which may change.
PAGES = [ROOT / "README.md", *(page for page in (ROOT / "docs").glob("*.md") if page.name != "architecture.md")]
DOCS = "\n".join(page.read_text(encoding="utf-8") for page in PAGES)
CODE = "\n".join(re.findall(r"(?s)```(?:bash|python).*?```|`[^`\n]+`", DOCS))
FILE_NAME = re.compile(r".*\.(yaml|json|jsonl|csv|pdf|safetensors|txt|html|npz|py)")
# Names that the docs' examples make up, or that belong to other tools.
NOT_OURS = {"circuit=my_circuit", "protocol=agreement", "wandb.init", "wandb.setup", "wandb.ai", "a5.h5"}


def shown(pattern):
    names = {
        name for name in re.findall(rf"(?<![\w./-])(?:{pattern})(?![\w(/]|\.\w)", CODE) if not FILE_NAME.fullmatch(name)
    }
    assert names
    return names - NOT_OURS


def keys_of(mapping, prefix):
    for key, value in mapping.items():
        yield f"{prefix}{key}"
        if isinstance(value, dict):
            yield from keys_of(value, f"{prefix}{key}.")


def settings_keys():
    keys = set()
    for group, field in RunConfig.model_fields.items():
        keys |= {f"{group}.{key}" for key in getattr(field.annotation, "model_fields", ())}
    for name in catalogue.options("ablation"):
        keys |= {*keys_of(catalogue.option("ablation", name), "ablation.")}
    for name in catalogue.options("protocol"):
        keys |= {*keys_of(defaults_of(name), "protocol."), *keys_of(defaults_of(name), f"{name}.")}
    for name, spec in protocols().items():
        keys |= {f"{prefix}.{key}" for key in spec.settings.model_fields for prefix in ("protocol", name)}
    return keys


def test_the_options_that_the_docs_show_exist():
    offered = {f"{group}={name}" for group in catalogue.GROUPS for name in catalogue.options(group)}
    assert shown(rf"(?:{'|'.join(catalogue.GROUPS)})=[a-z][\w.-]*(?=[ `,\n])") - offered == set()


def test_the_keys_that_the_docs_show_exist():
    groups = "|".join([*catalogue.GROUPS, "baseline", "wandb"])
    assert shown(rf"(?:{groups})(?:\.[a-z]\w*)+") - settings_keys() == set()


@pytest.mark.parametrize("flag", ["--latex", "--wandb", "--share", "--wandb --text", "--share --anyway", "--verbose"])
def test_the_flags_of_report(flag, tmp_path, capsys):
    assert all(each in CODE for each in flag.split())
    assert run("report", tmp_path, *flag.split()) == 2
    assert "There is no result.json" in capsys.readouterr().err


@pytest.mark.parametrize("flags", [("-m", "-cd", "-c"), ("--multirun", "--config-dir", "--cfg")])
def test_hydras_flags_have_both_spellings(flags, tmp_path):
    given = parse_arguments([flags[0], flags[1], str(tmp_path), flags[2], "job"])
    assert (given.multirun, given.config_dir, given.show) == (True, tmp_path.resolve(), ["--cfg", "job"])


def test_the_python_names_that_the_docs_show_exist():
    page = (ROOT / "docs" / "python.md").read_text(encoding="utf-8")
    (public,) = re.findall(r"(?s)These names keep working.*", page)
    assert set(re.findall(r"`(\w+)`", public)) == set(circuiteval.__all__)

    arguments = list(inspect.signature(evaluate).parameters)
    assert arguments[:5] == ["model", "circuit", "prompts", "protocols", "ablation"]
    first_cells = " ".join(re.findall(r"(?m)^\| (`.*?) \|", page))
    known = {*arguments, *dir(circuiteval.Result()), *(each.name for each in fields(PromptRun)), "print"}
    assert set(re.findall(r"`(\w+)", first_cells)) - known == set()

    of_metric = {"value", "ci", "ci_templates", "threshold", "verdict", "informative", "baseline", "note"}
    assert of_metric <= set(re.findall(r"`(\w+)`", CODE)) & set(dir(circuiteval.Metric("", None)))


def run_every_protocol(model, folder):
    def result(protocol, circuit=None, prompts=None, **settings):
        own = {f"protocol.{key.replace('__', '.')}": value for key, value in settings.items()}
        return evaluate(model, circuit, prompts, protocol, settings={"baseline.sets": 1, "device": "cpu"} | own)

    nodes = ["L0H1", "L1H2", "M2"]
    solved = tiny.solved_prompts(n=30)
    # Some protocols need prompts that the model gets wrong.
    rows = rows_of(replace(p, answer=p.wrong, wrong=p.answer) if i % 5 == 0 else p for i, p in enumerate(solved))
    tasks = [write_prompts(folder / f"task{n}.jsonl", tiny.solved_prompts(n=6, lengths=(n,))) for n in (3, 4, 6, 7)]
    yield result("all", nodes, rows, e6b__tasks=tasks, d09__min_per_class=5, d07__lead_ins=["ba"], d07__appended=["ko"])
    yield result("hypotheses", nodes, rows)
    yield result("behaviour", None, rows)
    yield result("explain", ["input->L0H1", "L0H1->L1H2.q", "L1H2->logits"], rows)
    yield result("explain", ["M1N3"], rows)
    theirs = two_tasks.rival(folder / "rival", two_tasks.members("nodes", "b"), two_tasks.rows("b"))
    yield two_tasks.judged(two_tasks.members("nodes", "a"), theirs)
    yield result("discover", None, rows, size=30, training_steps=2)
    yield result("discover", None, rows, level="nodes", metric="kl", size=3, training_steps=2)
    yield result("curve", {"scores": dict(zip(nodes, (3, 2, 1), strict=True))}, rows)

    known = facts_it_knows(3, "other ") + facts_it_knows(1, "word " + "li mu " * 12)
    facts = [fact | {"paraphrases": [f"ko {i} li"], "fame": "famous"} for i, fact in enumerate(known)]
    topics = [{"topic": t, "question": f"{w} {t}?", "points": ["ba"]} for t in ("neutral", "law") for w in ("ba", "mu")]
    replies = {"suppression__max_tokens": 8, "suppression__cut_off_limit": 1, "suppression__flag_at": 0}
    scans = {"consistency__facts": facts, "boundary__facts": facts, "suppression__topics": topics}
    yield result("evals", **scans, **replies, follow_up=1, causal_trace__draws=2)
    hedges = write_rows(folder / "hedges.jsonl", [{"phrase": "li mu"}])
    yield features(model, saved(folder), folder, prompt="du ne", anchor="ba ko li mu te", top=64)
    yield features(model, saved(folder), folder, question="ba ko", reply=" te li mu pa", hedges=hedges)
    corpus = folder / "sentences.txt"
    corpus.write_text("\n".join(prompt.text for prompt in tiny.prompts(n=48, lengths=(7,))))
    yield edited(model, **ROME, facts=facts, corpus=corpus)


@pytest.mark.slow
def test_the_metrics_and_tables_that_the_docs_show_exist(tiny_model, tmp_path):
    results = list(run_every_protocol(tiny_model, tmp_path))
    assert {name for result in results for name in result.protocols} == set(protocols())
    made = {name for result in results for name in (*result.tables, *(metric.id for metric in result.metrics))}
    prefixes = "|".join({name.partition(".")[0] for name in made})
    assert not (absent := shown(rf"(?:{prefixes})\.[a-z]\w*") - made - settings_keys()), sorted(absent)


def test_a_protocol_file_of_the_release_needs_no_newer_setting(tiny_model, tmp_path):
    (tmp_path / "protocol").mkdir()
    (tmp_path / "protocol" / "mine.yaml").write_text(
        "name: boundary\nfacts: null\nconfidently_wrong: 0.5\nflag_below: 0.3\n"
    )
    assert run("check", "+protocol=mine", "--config-dir", tmp_path, "model=hf", f"model.name={tiny_model}") == 0
