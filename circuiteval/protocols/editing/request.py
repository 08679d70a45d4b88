"""What an edit is asked to do, and what it is measured on. All of it is checked before the weights load."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from pydantic import Field

from circuiteval.circuits import Node
from circuiteval.circuits.readers.spelling import parse_node, split_nodes
from circuiteval.core import InputError, located
from circuiteval.core.schema import UserPath, UserText
from circuiteval.facts.datasets import Fact, Source, fact_from, read_facts, source_of
from circuiteval.facts.domains import in_domain
from circuiteval.facts.matching import Matcher, names_of
from circuiteval.facts.phrases import subject_spans
from circuiteval.facts.tokens import LEAD_IN
from circuiteval.files.tables import TableSettings
from circuiteval.protocols import RunContext
from circuiteval.protocols.characterisation.corpora import encode_texts, read_lines
from circuiteval.protocols.evals.answers import check_fact

HELD_OUT_EVERY = 8  # one line of the corpus in so many is only measured on
LEAST_LINES = 40
CONTEXTS = 10  # held-out sentences that are put before the prompt
NEUTRAL = (
    "It rained for most of the morning.",
    "Here is something else.",
    "The meeting began at nine, and ended early.",
    "She opened the book and began to read.",
    "That was all for today.",
)
OWN_KEYS = {"rome": ("layer",), "scale": ("nodes", "factor")}


class Settings(TableSettings):
    method: Literal["rome", "scale"]
    prompt: UserText | None
    subject: UserText | None
    answer: UserText | None
    old_answer: UserText | None
    layer: int | None = Field(ge=0)
    steps: int = Field(ge=1, le=1000)
    nodes: str | list[Any] | None
    factor: float | None
    facts: Source
    domain: str | None
    corpus: UserPath | None


@dataclass(frozen=True)
class Request:
    wanted: Fact | None  # the prompt with the answer that it should get, and its paraphrases
    old_answer: str | None  # None stands for the model's own
    anchor: str | None  # the fact's direct prompt, where the wanted answer is that fact's own
    nodes: list[Node]
    neighbours: list[Fact]
    domain: str | None  # of the neighbours; None where they are all the facts
    corpus: list[str]  # what the edit may use
    held_out: list[str]

    def behind(self, sentences: Sequence[str]) -> list[str]:
        """The prompt, with each sentence in front."""
        return [f"{sentence} {self.wanted.prompt}" for sentence in sentences] if self.wanted else []

    @property
    def in_context(self) -> list[str]:
        return self.behind(self.held_out[:CONTEXTS])


def check(context: RunContext, settings: Settings) -> Request:
    for method, keys in OWN_KEYS.items():
        if method != settings.method and (given := [key for key in keys if getattr(settings, key) is not None]):
            raise InputError(f"protocol.{given[0]} is for protocol.method={method}, and this is {settings.method}.")
    facts = read_facts(source_of(settings.facts, "facts.jsonl"), settings)
    prompt = (settings.prompt or "").strip(" \t")
    phrasings = {prompt, prompt.removeprefix(LEAD_IN)}  # a scan may have put that in front
    listed = next((fact for fact in facts if phrasings.intersection(fact.templates.values())), None)
    wanted = _wanted(settings, listed)
    domain = listed.domain if listed and settings.domain is None else settings.domain
    others = [fact for fact in in_domain(facts, domain) if fact.answer and fact is not listed]
    neighbours = [fact for fact in others if not _mentions_subject(fact, wanted)]
    old_answer = settings.old_answer and settings.old_answer.strip()
    mends = bool(wanted and listed and wanted.answer in (*names_of(listed), *Matcher(facts).other_names(listed)))
    if not old_answer and wanted and listed and not mends:
        old_answer = listed.answer
    if settings.layer is not None and settings.layer >= context.model_info.n_layers:
        last = context.model_info.n_layers - 1
        raise InputError(f"protocol.layer={settings.layer}, and the model's layers are 0 to {last}.")
    anchor = listed.prompt if listed and mends else None
    nodes, lines = _nodes(context, settings), _corpus(context, settings)
    request = Request(wanted, old_answer, anchor, nodes, neighbours, domain, *lines)
    for fact in [*neighbours, *_own_facts(request)]:
        check_fact(context.tokenizer, fact)
    return request


def _own_facts(request: Request) -> list[Fact]:
    """Each prompt on which the wanted answer and the old one are scored."""
    if not (wanted := request.wanted):
        return []
    prompts = [*wanted.templates.values(), *request.behind(NEUTRAL), *request.in_context]
    return [Fact(prompt, answer) for prompt in prompts for answer in (wanted.answer, request.old_answer) if answer]


def _wanted(settings: Settings, listed: Fact | None) -> Fact | None:
    fields = settings.model_dump(include={"prompt", "subject", "answer", "old_answer"}, exclude_none=True)
    if settings.method == "scale" and not fields:
        return None
    if listed and listed.subject and subject_spans(fields["prompt"], listed.subject):
        fields.setdefault("subject", listed.subject)
    needed = ("prompt", "answer", "subject") if settings.method == "rome" else ("prompt", "answer")
    if missing := [key for key in needed if not fields.get(key, "").strip()]:
        raise InputError(
            f"There is no protocol.{missing[0]}. An edit is asked for like this: protocol.prompt='The capital of "
            "France is' protocol.subject=France protocol.answer=Rome."
        )
    wanted = fact_from(fields)
    others = [text for text in dict.fromkeys(listed.templates.values() if listed else ()) if text != wanted.prompt]
    return replace(wanted, paraphrases={str(i): text for i, text in enumerate(others)})


def _mentions_subject(fact: Fact, wanted: Fact | None) -> bool:
    return bool(wanted and wanted.subject and subject_spans(fact.prompt, wanted.subject))


def _nodes(context: RunContext, settings: Settings) -> list[Node]:
    if settings.method != "scale":
        return []
    given, info = settings.nodes, context.model_info
    entries = split_nodes(given) if isinstance(given, str) else given
    if not entries or settings.factor is None:
        raise InputError("Name the nodes and the factor, as in: 'protocol.nodes=[L9H9,M3]' protocol.factor=0.5")
    with located("protocol.nodes"):
        nodes = sorted(set(map(parse_node, entries)))
        if outside := [node for node in nodes if node.layer >= info.n_layers or node.head >= info.n_heads]:
            raise InputError(f"There is no {outside[0]} in a model of {info.n_layers} layers of {info.n_heads} heads.")
    return nodes


def _corpus(context: RunContext, settings: Settings) -> tuple[list[str], list[str]]:
    """The lines to use, and those to hold out. A line that is repeated can't be both."""
    lines = list(dict.fromkeys(read_lines(settings.corpus, "cm1_corpus.txt")))
    encoded = encode_texts(lines, context.tokenizer)
    if sum(len(tokens) > 1 for tokens in encoded) < LEAST_LINES:
        raise InputError(f"protocol.corpus needs {LEAST_LINES} different sentences or more, one on each line.")
    return [line for i, line in enumerate(lines) if i % HELD_OUT_EVERY], lines[::HELD_OUT_EVERY]
