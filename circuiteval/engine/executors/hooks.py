"""The plain executor for nodes, which defines the right answer: whole forward passes through TransformerLens.

It knows a site only by its hook and its number of units, so it runs any kind of site.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from circuiteval.circuits.sites import Site
from circuiteval.core import InputError
from circuiteval.engine.batch import Activations, BySite, Masks, PromptBatch, Sites
from circuiteval.engine.batching import ByteCache, padded, upload
from circuiteval.engine.intervention import FULL, Intervention, ReadoutLevel, RunKind
from circuiteval.engine.readout import Readouts, log_softmax
from circuiteval.models.hook_names import UNEMBED_IN
from circuiteval.models.model import Model
from circuiteval.prompts import Tokens

Logits = Float[Tensor, "prompt *position vocabulary"]
Hook = tuple[str, Callable[..., Tensor | None]]
UnitOutputs = Float[Tensor, "prompt position unit feature"]  # of one site
PROBE_LENGTH = 3


class _Reached(Exception):
    """Ends a forward pass once all that it is run for has been read."""


class HooksExecutor:
    name = "hooks"

    def __init__(self, model: Model, cache: ByteCache) -> None:
        self.model = model
        self.cache = cache
        self.device = model.device
        self._widths: dict[Site, int] = {}

    def forward(
        self, sequences: Sequence[Tokens], hooks: Sequence[Hook] = (), at: Int[np.ndarray, " prompt"] | None = None
    ) -> Logits:
        """Return the logits at one position of each sequence or, without `at`, at every position."""
        if at is not None:
            prompts, positions = upload(np.stack([np.arange(len(at)), at]), self.device)
            hooks = [*hooks, (UNEMBED_IN, lambda stream, hook: stream[prompts, positions][:, None])]
        with self.model.bridge.hooks(fwd_hooks=list(hooks)):
            logits = self.model.bridge(upload(padded(sequences), self.device), use_cache=False)
        return logits if at is None else logits[:, 0]

    def next_token_logits(self, sequences: Sequence[Tokens], hooks: Sequence[Hook] = ()) -> Logits:
        return self.forward(sequences, hooks, np.array([len(tokens) - 1 for tokens in sequences]))

    def activations_at(self, point: str, sequences: Sequence[Tokens], hooks: Sequence[Hook] = ()) -> Tensor | None:
        """Run the model as far as one hook point, and return its value. None if the model never passes it."""
        kept = []

        def keep(value: Tensor, hook: Any) -> None:
            kept.append(value.reshape(len(sequences), max(map(len, sequences)), -1))
            raise _Reached

        if point in self.model.bridge.hook_dict:
            with suppress(_Reached):
                self.forward(sequences, [*hooks, (point, keep)])
        return kept[0] if kept else None

    def zeros(self, sites: Sites) -> BySite:
        """Return one row of zeros for each site, and refuse a site whose outputs this model doesn't show."""
        if unknown := [site for site in sites if site not in self._widths]:
            self._measure(unknown)
        dtype = self.model.dtype
        return {site: torch.zeros(1, self._widths[site], dtype=dtype, device=self.device) for site in sites}

    def outputs(self, sequences: Sequence[Tokens], sites: Sites, keep: bool = True) -> Activations:
        def make() -> Activations:
            rows = np.arange(len(sequences) * max(map(len, sequences))).reshape(len(sequences), -1)
            values = {}

            def store(site: Site, output: Tensor, hook: Any) -> None:
                values[site] = output.to(self.model.dtype, copy=True).reshape(rows.size, -1)
                if len(values) == len(sites):
                    raise _Reached

            with suppress(_Reached):
                self.forward(sequences, [(site.hook, partial(store, site)) for site in sites])
            return Activations(rows, values)

        return self.cache.get(("hooks outputs", tuple(sequences), sites), make) if keep else make()

    def run(self, batch: PromptBatch, interventions: Sequence[Intervention], readout: ReadoutLevel) -> list[Readouts]:
        restores = any(intervention.kind is RunKind.RESTORED for intervention in interventions)
        full = self.outputs(batch.sequences, batch.graph.sites) if restores else None
        return [self.score(batch, partial(self.logits, batch, each, full), readout) for each in interventions]

    def logits(
        self, batch: PromptBatch, intervention: Intervention, full: Activations | None = None, every: bool = False
    ) -> Logits:
        """Return an intervention's logits. A restored run needs `full`, the sites' outputs in the full run."""
        if intervention == FULL:
            return self.batch_logits(batch, (), every)
        masks = batch.masks(intervention)
        restored = full if intervention.kind is RunKind.RESTORED else None
        hooks = self._mask_hooks(batch, upload(masks, self.device), restored)
        if restored is None:
            # A site whose units are all live needs no hook.
            ablated = [not masks[..., units].all() for units in _unit_slices(batch.graph.sites)]
            hooks = [hook for hook, needed in zip(hooks, ablated, strict=True) if needed]
        return self.batch_logits(batch, hooks, every)

    def masked_logits(
        self, batch: PromptBatch, masks: Masks, restored: Activations | None = None, every: bool = False
    ) -> Logits:
        """Return the logits when each unit's output is `mask * live + (1 - mask) * ablated`.

        Autograd can follow them back to the masks and to the ablated values. `restored` stands in for the live outputs.
        """
        return self.batch_logits(batch, self._mask_hooks(batch, masks, restored), every)

    def batch_logits(self, batch: PromptBatch, hooks: Sequence[Hook] = (), every: bool = False) -> Logits:
        """Return the logits at the target's positions or, with `every`, at all."""
        return self.forward(batch.sequences, hooks, None if every else batch.target.positions)

    def score(self, batch: PromptBatch, logits_of: Callable[[bool], Tensor], readout: ReadoutLevel) -> Readouts:
        """Return a run's readouts. `logits_of` gives its logits, and is told whether every position's are needed."""
        target = batch.target

        def full_logprobs() -> Tensor:
            return self.cache.get(("hooks logprobs", target.key), lambda: log_softmax(self.batch_logits(batch)))

        if ReadoutLevel.TOKENS not in readout:
            return target.score(logits_of(False), readout, full_logprobs)
        logits = logits_of(True).flatten(0, 1)
        rows = np.arange(len(logits)).reshape(batch.shape)
        scored = logits[upload(target.pick(rows), self.device)]
        nll = target.token_nll(logits.__getitem__, rows, scored, None)
        return {**target.score(scored, readout, full_logprobs), "token_nll": nll}

    def site_hooks(
        self, batch: PromptBatch, masks: Masks, edit: Callable[[Site, UnitOutputs, Tensor], Tensor]
    ) -> list[Hook]:
        """Return a hook for each of the graph's sites, which sets its output to `edit(site, output, its masks)`."""
        sites = batch.graph.sites
        slices = _unit_slices(sites)
        if masks.shape[-1] != slices[-1].stop:
            raise ValueError(f"There are {masks.shape[-1]} masks for {slices[-1].stop} units.")

        def on_site(site: Site, units: slice, value: Tensor, hook: Any) -> Tensor:
            output = value.reshape(*batch.shape, site.units, -1)
            return edit(site, output, masks[..., units, None]).reshape(value.shape)

        return [(site.hook, partial(on_site, site, units)) for site, units in zip(sites, slices, strict=True)]

    def reader_of(self, activations: Activations) -> Callable[[Site], UnitOutputs]:
        """Return a function that lays a site's activations out as `site_hooks` does its output."""
        rows = upload(activations.rows, self.device)
        return lambda site: activations.values[site][rows].unflatten(-1, (site.units, -1))

    def _mask_hooks(self, batch: PromptBatch, masks: Masks, restored: Activations | None) -> list[Hook]:
        ablated_at = self.reader_of(batch.replacements)
        restored_at = self.reader_of(restored) if restored else None

        def blend(site: Site, output: UnitOutputs, mask: Tensor) -> Tensor:
            live = restored_at(site) if restored_at else output
            if mask.dtype == torch.bool:
                return torch.where(mask, live, ablated_at(site))
            dtype = torch.promote_types(mask.dtype, output.dtype)
            return torch.lerp(ablated_at(site).to(dtype), live.to(dtype), mask.to(dtype)).to(output.dtype)

        return self.site_hooks(batch, masks, blend)

    @torch.no_grad()
    def _measure(self, sites: Sequence[Site]) -> None:
        """Find each site's width in one short run."""
        shapes: dict[Site, list[torch.Size]] = {site: [] for site in sites}

        def keep(site: Site, value: Tensor, hook: Any) -> None:
            shapes[site].append(value.shape)

        known = self.model.bridge.hook_dict
        hooks = [(site.hook, partial(keep, site)) for site in sites if site.hook in known]
        self.next_token_logits([(0,) * PROBE_LENGTH], hooks)
        for site, seen in shapes.items():
            by_position = len(seen) == 1 and seen[0][:2] == (1, PROBE_LENGTH)
            if not by_position or seen[0][2:].numel() % site.units:
                raise InputError(
                    f"{site.hook} of {self.model.info.name} can't be ablated, as it doesn't give the outputs of "
                    f"{site.units} units at each position. Choose another model, or another circuit.universe."
                )
            self._widths[site] = seen[0][2:].numel()


def _unit_slices(sites: Sites) -> list[slice]:
    """Return where each site's units lie among the units of all."""
    ends = np.cumsum([site.units for site in sites]).tolist()
    return [slice(end - site.units, end) for site, end in zip(sites, ends, strict=True)]
