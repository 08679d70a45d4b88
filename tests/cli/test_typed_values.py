"""Prompts and paths on the command line stay as they were typed."""

import shlex
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from circuiteval import load_result
from circuiteval.cli.arguments import as_typed, for_hydra, parse_arguments, unquoted
from circuiteval.cli.compose import composed, job_from
from circuiteval.cli.launch import _first_job
from circuiteval.core.command_line import spelled_value
from circuiteval.core.schema import Kind
from tests.command_line import run

PROMPTS = [
    "echo ${name} is",
    "${oc.env:HOME}",
    "it costs ${",
    r"a \${b} \\${c} \ d\\",
    '"Stop," she said, "now"',
    '"a","b"',
    "'Tis John's, isn't it'",
    "???",
]
NAMES = ["a,b.yaml", 'it\'s, "it".yaml', "'a'.yaml", "${x}.yaml", "[1] é.yaml"]


def job_of(*argv):
    arguments = parse_arguments(argv)
    config = composed(arguments, arguments.overrides)
    return job_from(config, config.hydra)


@pytest.mark.parametrize("prompt", PROMPTS)
def test_a_prompt_arrives_as_typed_and_is_repeated_so(prompt):
    job = job_of("+protocol=logit_lens", f"protocol.prompt={prompt}")
    assert job.config.protocol["prompt"] == job.overrides["protocol.prompt"] == prompt
    assert job.arguments == ["+protocol=logit_lens", f"protocol.prompt={prompt}"]


@pytest.mark.slow
@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.lists(st.sampled_from(["${", "}", "\\", "'", '"', ",", " ", "a", "null", "[", "\n"]), max_size=6).map("".join)
)
def test_any_text_survives_a_flags_command_and_the_command_that_repeats_that(text):
    key = "protocol.prompt"
    handed = for_hydra(key, spelled_value(text, Kind.TEXT), multirun=False)
    assert unquoted(handed) == text
    assert for_hydra(key, as_typed(key, handed), multirun=False) == handed


@pytest.mark.parametrize("name", NAMES)
def test_a_path_may_hold_any_sign(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path(name).touch()
    job = job_of("-m", "+protocol=boundary", f"protocol.facts={name}", "circuit=file", f"circuit.path={name}")
    assert job.config.circuit.path == job.config.protocol["facts"] == name
    assert job.arguments[-1] == f"circuit.path={name}"
    offered = job_of("+protocol=c20", "circuit=file", f"circuit.path={spelled_value(name, Kind.PATH)}")
    assert offered.config.circuit.path == name


def test_prompts_in_quotes_and_paths_are_still_swept(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("it's.csv", "b c.csv"):
        Path(name).touch()
    swept = ["protocol.prompt='a, ${b}','c'", "protocol.facts=it's.csv,b c.csv", "model.edit=x,y"]
    _, axes = _first_job(parse_arguments(["-m", "+protocol=edit", *swept]))
    assert [[unquoted(text.partition("=")[2]) for text in axis] for axis in list(axes.values())[1:]] == [
        ["a, ${b}", "c"],
        ["it's.csv", "b c.csv"],
        ["x", "y"],
    ]


@pytest.mark.parametrize("mode", [[], ["-m"]])
@pytest.mark.slow
def test_a_variables_value_is_stored_nowhere(setup, monkeypatch, mode):
    monkeypatch.setenv("TOKEN", "hunter2")
    source = '${oc.env:TOKEN}, "${'
    folder = "it's, here"
    given = [f"circuit.source={source}", f"hydra.run.dir={folder}", f"hydra.sweep.dir={folder}"]
    assert run("+protocol=c22", *setup, *given, *mode) == 0
    result = load_result(next(Path(folder).rglob("result.json")))
    assert result.config["circuit"]["source"] == source
    assert f"circuit.source={source}" in shlex.split(result.setup.job.command)
    assert not any(b"hunter2" in file.read_bytes() for file in Path(folder).rglob("*") if file.is_file())
