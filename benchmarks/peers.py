"""The same interventions as other tools run them. They are handed the ablated and the clean values for free."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from benchmarks.machine import timed
from circuiteval.circuits import HEADS, Site
from circuiteval.engine.batch import PromptBatch
from circuiteval.engine.batching import padded
from circuiteval.engine.intervention import Intervention, RunKind
from circuiteval.engine.intervention_runner import InterventionRunner


@dataclass(frozen=True)
class Batch:
    """Prompts of one length, so that a peer computes no padding."""

    prompts: PromptBatch
    tokens: Tensor
    ablated: Tensor  # [site, prompt, position, unit, feature]
    clean: Tensor


class Peer:
    name: str
    batch_size: int

    def last_logits(self, tokens: Tensor, edits: dict[Site, Any]) -> Tensor:
        """`edits` are functions of a layer's z, or of its neurons."""
        raise NotImplementedError

    def prepare(self, runner: InterventionRunner, on: np.ndarray) -> list[Batch]:
        batches = []
        for length in np.unique(runner.sizes[on]):
            alike = on[runner.sizes[on] == length]
            for indices in np.array_split(alike, -(-len(alike) // self.batch_size)):
                prompts = runner.batch(indices)
                replacements = runner.ablation.replacements(runner.reference, indices.tolist())
                full = runner.executor.outputs(prompts.sequences, runner.graph.sites, keep=False)
                ablated, clean = (torch.stack(list(map(each.of, runner.graph.sites))) for each in (replacements, full))
                batches.append(Batch(prompts, torch.tensor(prompts.sequences, device=clean.device), ablated, clean))
        return batches

    def run(self, batches: Sequence[Batch], interventions: Sequence[Intervention]) -> np.ndarray:
        """LD, [intervention, prompt]."""
        return np.stack([torch.cat([self._ld(b, each) for b in batches]).cpu().numpy() for each in interventions])

    def _ld(self, batch: Batch, intervention: Intervention) -> Tensor:
        sites = batch.prompts.graph.sites
        # [site, prompt, position, unit, 1], with one prompt and one position where the selection has no positions.
        mask = np.stack(np.split(batch.prompts.masks(intervention), len(sites), axis=-1))[..., None]
        live = torch.tensor(mask, device=batch.tokens.device)

        def edit(i: int, output: Tensor) -> Tensor:
            ablated = batch.ablated[i]
            kept = batch.clean[i] if intervention.kind is RunKind.RESTORED else output.view_as(ablated)
            return torch.where(live[i], kept, ablated).view_as(output)

        edited = [i for i in range(len(mask)) if intervention.kind is not RunKind.KNOCKOUT or not mask[i].all()]
        logits = self.last_logits(batch.tokens, {sites[i]: partial(edit, i) for i in edited})
        pairs = torch.tensor([item.answers[0] + item.wrongs[0] for item in batch.prompts.items], device=logits.device)
        answer, wrong = logits.gather(1, pairs).T
        return answer - wrong


class Nnsight(Peer):
    """Batched, with the last position's logits only, and transformers' default attention."""

    name = "nnsight"
    batch_size = 64

    def __init__(self, model: str, device: torch.device) -> None:
        try:
            from nnsight import NNsight
        except ImportError:
            raise SystemExit("The benchmark needs nnsight: pip install '.[benchmark]'") from None
        from transformers import AutoModelForCausalLM

        self.model = NNsight(AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32).to(device).eval())

    def last_logits(self, tokens: Tensor, edits: dict[Site, Any]) -> Tensor:
        model = self.model
        with model.trace(tokens, logits_to_keep=1, use_cache=False):
            for site, edit in edits.items():
                block = model.transformer.h[site.layer]
                projection = (block.attn if site.kind == HEADS else block.mlp).c_proj
                projection.input = edit(projection.input)
            logits = model.lm_head.output.save()
        return logits[:, -1]


class OneAtATime(Peer):
    """The usual TransformerLens loop."""

    name = "loop"
    batch_size = 1

    def __init__(self, bridge: Any) -> None:
        self.bridge = bridge

    def last_logits(self, tokens: Tensor, edits: dict[Site, Any]) -> Tensor:
        hooks = [(site.hook, lambda output, hook, edit=edit: edit(output)) for site, edit in edits.items()]
        return self.bridge.run_with_hooks(tokens, fwd_hooks=hooks)[:, -1]


def plain_pass(sequences: Sequence[tuple[int, ...]], device: torch.device) -> Callable[[], float]:
    """Times transformers' own forward pass through GPT-2, with no hooks.

    It reads the last position alone, and takes the quicker of one padded batch and a batch for each length.
    """
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained("openai-community/gpt2", dtype=torch.float32).to(device).eval()
    by_length = [[each for each in sequences if len(each) == length] for length in set(map(len, sequences))]

    @torch.no_grad()
    def run(batches: Sequence[Sequence[tuple[int, ...]]]) -> None:
        for batch in batches:
            stream = model.transformer(torch.tensor(padded(batch), device=device), use_cache=False).last_hidden_state
            model.lm_head(stream[range(len(batch)), [len(each) - 1 for each in batch]]).log_softmax(-1)[0, 0].item()

    ways = [sequences], by_length
    return lambda: min(statistics.median(timed(partial(run, way))[0] for _ in range(3)) for way in ways)
