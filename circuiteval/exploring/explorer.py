"""`Explorer`: a model and a circuit that stay loaded."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import pandas as pd

from circuiteval import catalogue
from circuiteval.circuits import HEADS
from circuiteval.core import InputError, Progress, gathered_notes, printable
from circuiteval.engine import analyses
from circuiteval.exploring.outcome import PromptRun
from circuiteval.exploring.typed import Reader
from circuiteval.models.quiet import libraries_quiet
from circuiteval.models.token_labels import token_label, token_labels
from circuiteval.prompts import ANY_LENGTHS, END, TokenizedPrompt
from circuiteval.runner.circuit_setup import placed_circuit, with_circuit
from circuiteval.runner.python_jobs import jobs_from, with_model
from circuiteval.runner.selection import select
from circuiteval.runner.setup import model_info_of

TOP_TOKENS = 10
OWN_KEYS = ("model.bos", "model.dtype", "model.revision", "device", "engine", "prompts.scoring")
# The job of a protocol that runs the circuit alone and its knockout, whose checks are those that `run` needs.
CHECKED_AS = "faith"
NO_ATTENTION = "There is no attention, since TransformerLens doesn't show this model's patterns."


class Explorer:
    """Runs typed prompts in the full model, in the circuit alone, and with the circuit knocked out."""

    def __init__(self, model: Any, circuit: Any, tokenizer: Any, settings: Mapping[str, Any] | None) -> None:
        if circuit is None:
            raise InputError("explore needs a circuit. Pass one, such as 'ioi' or ['L9H9'].")
        (job,) = jobs_from(model, circuit, None, CHECKED_AS, "counterfactual", tokenizer, settings, None)
        if others := [key for key in settings or () if key not in OWN_KEYS and not key.startswith("circuit.")]:
            raise InputError(
                f"explore doesn't take {others[0]}. It takes {', '.join(OWN_KEYS)} and the circuit's keys."
            )
        self._held_model = model
        with self._torch_ready(), gathered_notes() as notes, ExitStack() as until_loaded:
            from circuiteval.runner.engines import engine_for

            (job,) = with_model([job], model, tokenizer)
            selected = select(job.config.protocol)
            job, chosen = with_circuit(job, selected)
            info = model_info_of(job)
            placed = placed_circuit(job, selected, chosen, info)
            info.require_nodes(placed.selection.graph.mlps)
            self._engine = engine_for(job, info, Progress(), until_loaded)
            choice = self._engine.choice(placed.selection.graph)
        self._selection = placed.selection
        self._notes = [*notes.caveats, *filter(None, [choice.note])]
        if placed.setup.ablation not in (None, "counterfactual"):
            self._notes.append(
                f"The circuit was found under {placed.setup.ablation} ablation, and one prompt has only its "
                "counterfactual to draw on. So it may keep less here than it did there."
            )
        task = catalogue.task(placed.task) if placed.task in catalogue.task_names() else None
        lengths = replace(ANY_LENGTHS, scoring=job.config.prompts.scoring or ANY_LENGTHS.scoring)
        self._reader = Reader(info.tokenizer, lengths, self._selection.position_names, task)

    def run(
        self,
        prompt: str,
        counterfactual: str | None = None,
        *,
        answer: str | Sequence[str] | None = None,
        wrong: str | Sequence[str] | None = None,
        positions: Mapping[str, str] | None = None,
    ) -> PromptRun:
        """Run one prompt, and return its top tokens, its LDs and the attention of the circuit's heads.

        Args:
            prompt: The text.
            counterfactual: The text from which everything that is ablated takes its values.
            answer: The right continuation, or several. It goes with `wrong`, and without both there are no LDs.
            wrong: The continuation that the answer is set against, or several.
            positions: For each of the circuit's named positions, the words of the prompt with which it begins.
        """
        item, repairs = self._reader.read(prompt, counterfactual, answer, wrong, positions)
        tokenizer = self._reader.tokenizer
        labels = token_labels(tokenizer, item.tokens)
        with self._torch_ready():
            outcomes = analyses.single.run_one(self._engine, self._selection, item, TOP_TOKENS)
            attention = self._attention(item, labels)
            self._engine.cache.clear()
        top_tokens = pd.DataFrame(
            {"run": name, "token": token_label(tokenizer, token), "probability": probability}
            for name, outcome in outcomes.items()
            for token, probability in zip(outcome.tokens, outcome.probabilities, strict=True)
        )
        return PromptRun(
            tokens=labels,
            positions={name: item.index_of(name) for name in item.positions},
            top_tokens=top_tokens,
            ld=None if answer is None else {name: outcome.ld for name, outcome in outcomes.items()},
            attention=attention or {},
            notes=[*repairs, *self._notes, *([NO_ATTENTION] if attention is None else [])],
            queries=self._queries(item),
        )

    def _attention(self, item: TokenizedPrompt, labels: list[str]) -> dict[str, pd.DataFrame] | None:
        heads = [node for node in self._selection.graph.nodes_of(self._selection) if node.kind == HEADS]
        if not heads:
            return {}
        if (patterns := analyses.nodes.attention_of(self._engine, [item.tokens], heads)) is None:
            return None
        index = pd.Index(labels)
        return {str(head): pd.DataFrame(each, index, index) for head, each in zip(heads, patterns[0], strict=True)}

    def _queries(self, item: TokenizedPrompt) -> dict[str, int]:
        """Return the token from which each node's attention is shown: the last at which it is in the circuit."""
        nodes = self._selection.graph.nodes_in(self._selection)
        at = nodes.graph.listing(nodes)
        last = item.index_of(END)
        return {node: max((i for name in at[node] for i in item.indices_of(name)), default=last) for node in at}

    @contextmanager
    def _torch_ready(self) -> Iterator[None]:
        with libraries_quiet():
            from circuiteval.models.model import torch_defaults  # Torch is imported once the arguments are checked.

            with torch_defaults(self._held_model):
                yield

    def __repr__(self) -> str:
        return printable(f"<Explorer: {self._selection.size} of {self._engine.model.info.name}>")
