"""What an edit is asked to do, and what it is measured on. All of it is checked before the weights load."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from pydantic import Field

from circuiteval.circuits import HEADS, MLPS, Node
from circuiteval.circuits.readers.spelling import parse_node, split_nodes
from circuiteval.core import InputError, located
from circuiteval.core.schema import UserPath, UserRows, UserText
from circuiteval.facts import Fact, Matcher, fact_from, in_domain, read_facts, source_of, subject_in
from circuiteval.facts.tokens import LEAD_IN, check_fact
from circuiteval.files.tables import TableSettings
from circuiteval.protocols import RunContext
from circuiteval.protocols.framework.corpora import encode_texts, read_lines

HELD_OUT_EVERY = 8  # every eighth line of the corpus is held out from the edit, to measure it on
LEAST_LINES = 40
CONTEXTS = 10  # held-out sentences that are put before the prompt
NEUTRAL_SENTENCES = (
    "It rained for most of the morning.",
    "Here is something else.",
    "The meeting began at nine, and ended early.",
    "She opened the book and began to read.",
    "That was all for today.",
)
KEYS_OF_METHOD = {"rome": ("layer",), "scale": ("nodes", "factor")}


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
    facts: UserRows | None
    domain: str | None
    corpus: UserPath | None


@dataclass(frozen=True)
class EditRequest:
    wanted: Fact | None  # the prompt with the answer that it should get, and its paraphrases
    old_answer: str | None  # None: the model's own answer
    anchor: str | None  # the fact's direct prompt, if the edit restores that fact's right answer
    nodes: list[Node]
    neighbours: list[Fact]
    domain: str | None  # of the neighbours; None: all domains
    corpus: list[str]  # the sentences that the edit may use
    held_out: list[str]

    def behind(self, sentences: Sequence[str]) -> list[str]:
        """Return the prompt with each of the sentences in front of it."""
        return [f"{sentence} {self.wanted.prompt}" for sentence in sentences] if self.wanted else []

    @property
    def in_context(self) -> list[str]:
        return self.behind(self.held_out[:CONTEXTS])


def check(context: RunContext, settings: Settings) -> EditRequest:
    for method, keys in KEYS_OF_METHOD.items():
        if method != settings.method and (given := [key for key in keys if getattr(settings, key) is not None]):
            raise InputError(f"protocol.{given[0]} is for protocol.method={method}, and this is {settings.method}.")
    facts = read_facts(source_of(settings.facts, "facts.jsonl"), settings)
    prompt = (settings.prompt or "").strip(" \t")
    phrasings = {prompt, prompt.removeprefix(LEAD_IN)}  # a scan may have put the lead-in in front
    listed = next((fact for fact in facts if phrasings.intersection(fact.templates.values())), None)
    wanted = _wanted_fact(settings, listed)
    domain = listed.domain if listed and settings.domain is None else settings.domain
    others = [fact for fact in in_domain(facts, domain) if fact.answer and fact is not listed]
    neighbours = [fact for fact in others if not (wanted and subject_in(fact.prompt, wanted.subject))]
    old_answer = settings.old_answer and settings.old_answer.strip()
    anchor = None
    if wanted and listed:
        if wanted.answer in (*listed.names, *Matcher(facts).other_names(listed)):
            anchor = listed.prompt
        else:
            old_answer = old_answer or listed.answer
    if settings.layer is not None and settings.layer >= context.model_info.n_layers:
        last = context.model_info.n_layers - 1
        raise InputError(f"protocol.layer={settings.layer}, and the model's layers are 0 to {last}.")
    nodes = _nodes_to_scale(context, settings)
    request = EditRequest(wanted, old_answer, anchor, nodes, neighbours, domain, *_split_corpus(context, settings))
    scored = list(neighbours)
    if wanted:
        prompts = [*wanted.templates.values(), *request.behind(NEUTRAL_SENTENCES), *request.in_context]
        scored += [Fact(prompt, answer) for prompt in prompts for answer in (wanted.answer, old_answer) if answer]
    for fact in scored:
        check_fact(context.tokenizer, fact)
    return request


def _wanted_fact(settings: Settings, listed: Fact | None) -> Fact | None:
    """Return the fact that should hold after the edit. `listed`, the fact with this prompt, adds its paraphrases."""
    fields = settings.model_dump(include={"prompt", "subject", "answer", "old_answer"}, exclude_none=True)
    if settings.method == "scale" and not fields:
        return None
    if listed and subject_in(fields["prompt"], listed.subject):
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


def _nodes_to_scale(context: RunContext, settings: Settings) -> list[Node]:
    if settings.method != "scale":
        return []
    info = context.model_info
    entries = split_nodes(settings.nodes) if isinstance(settings.nodes, str) else settings.nodes
    if not entries or settings.factor is None:
        raise InputError("Name the nodes and the factor, as in: 'protocol.nodes=[L9H9,M3]' protocol.factor=0.5")
    with located("protocol.nodes"):
        nodes = sorted(set(map(parse_node, entries)))
        if others := [node for node in nodes if node.kind not in (HEADS, MLPS)]:
            raise InputError(f"{others[0]} can't be scaled. Name heads or whole MLPs.")
        if outside := [node for node in nodes if node.layer >= info.n_layers or node.unit >= info.n_heads]:
            raise InputError(f"There is no {outside[0]} in a model of {info.n_layers} layers of {info.n_heads} heads.")
    return nodes


def _split_corpus(context: RunContext, settings: Settings) -> tuple[list[str], list[str]]:
    """Return the corpus's lines to use and those to hold out. Repeats are dropped, so that no line is in both."""
    lines = list(dict.fromkeys(read_lines(settings.corpus, "cm1_corpus.txt")))
    if sum(len(tokens) > 1 for tokens in encode_texts(lines, context.tokenizer)) < LEAST_LINES:
        raise InputError(f"protocol.corpus needs {LEAST_LINES} different sentences or more, one on each line.")
    return [line for i, line in enumerate(lines) if i % HELD_OUT_EVERY], lines[::HELD_OUT_EVERY]
