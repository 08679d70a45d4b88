"""The plain executor for nodes, which defines the right answer: whole forward passes through TransformerLens.

It knows a site only by its hook and its number of units, so it runs any kind of site.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from circuiteval.circuits import Site
from circuiteval.core import InputError
from circuiteval.engine.batch import Activations, BySite, Masks, PromptBatch, Sites, UnitOutputs
from circuiteval.engine.batching import padded, upload
from circuiteval.engine.cache import ByteCache
from circuiteval.engine.intervention import FULL, Intervention, ReadoutLevel, RunKind
from circuiteval.engine.target import Readouts, log_softmax
from circuiteval.models.hook_names import UNEMBED_IN
from circuiteval.models.model import Model, float32_logits
from circuiteval.prompts import Tokens

Logits = Float[Tensor, "_cell *position vocabulary"]
Hook = tuple[str, Callable[..., Tensor | None]]
PROBE_LENGTH = 3

T = TypeVar("T")


class _Reached(Exception):
    """Ends a forward pass once all that it is run for has been read."""


@dataclass(eq=False)
class HooksExecutor:
    model: Model
    cache: ByteCache

    name = "hooks"
    shares_beginnings = False

    def __post_init__(self) -> None:
        self.device = self.model.device
        self._widths: dict[Site, int] = {}

    def forward(
        self, sequences: Sequence[Tokens], hooks: Sequence[Hook] = (), at: Int[np.ndarray, "2 cell"] | None = None
    ) -> Logits:
        """Return the float32 logits `at` some sequences and positions or, without those, at every position."""
        if at is not None:
            which, positions = upload(at, self.device)
            hooks = [*hooks, (UNEMBED_IN, lambda stream, hook: stream[which, positions][:, None])]
        bridge = self.model.bridge
        with bridge.hooks(fwd_hooks=list(hooks)), float32_logits(bridge, self.model.dtype):
            logits = bridge(upload(padded(sequences), self.device), use_cache=False)
        return logits if at is None else logits[:, 0]

    def next_token_logits(self, sequences: Sequence[Tokens], hooks: Sequence[Hook] = ()) -> Logits:
        return self.forward(sequences, hooks, np.array([(i, len(each) - 1) for i, each in enumerate(sequences)]).T)

    def recorders(self, names: Iterable[str], keep: Callable[[Tensor], Tensor]) -> tuple[list[Hook], dict[str, Tensor]]:
        """Return hooks for those of these points that the model has, and the dict where they put `keep(value)`."""
        seen: dict[str, Tensor] = {}
        known = self.model.bridge.hook_dict

        def record(name: str, value: Tensor, hook: Any) -> None:
            seen[name] = keep(value)

        return [(name, partial(record, name)) for name in names if name in known], seen

    def read(
        self, sequences: Sequence[Tokens], keepers: Mapping[str, Callable[[Tensor], T]], hooks: Sequence[Hook] = ()
    ) -> dict[str, T]:
        """Run the model as far as some hook points, and return what each one's function makes of its value.

        A point that the model never passes is left out.
        """
        seen: dict[str, T] = {}
        known = self.model.bridge.hook_dict
        points = [name for name in keepers if name in known]

        def record(name: str, value: Tensor, hook: Any) -> None:
            seen[name] = keepers[name](value)
            if len(seen) == len(points):
                raise _Reached

        if points:
            with suppress(_Reached):
                self.next_token_logits(sequences, [*hooks, *((name, partial(record, name)) for name in points)])
        return seen

    def activations_at(self, point: str, sequences: Sequence[Tokens], hooks: Sequence[Hook] = ()) -> Tensor | None:
        """Run the model as far as one hook point, and return its value. None if the model never passes it."""
        shape = (len(sequences), max(map(len, sequences)), -1)
        return self.read(sequences, {point: lambda value: value.reshape(shape)}, hooks).get(point)

    def zeros(self, sites: Sites) -> BySite:
        """Return one row of zeros for each site, and refuse a site whose outputs this model doesn't show."""
        if unknown := [site for site in sites if site not in self._widths]:
            self._measure(unknown)
        return {site: torch.zeros(1, self._widths[site], dtype=self.model.dtype, device=self.device) for site in sites}

    def outputs(self, sequences: Sequence[Tokens], sites: Sites, keep: bool = True, shared: int = 0) -> Activations:
        rows = np.arange(len(sequences) * max(map(len, sequences))).reshape(len(sequences), -1)

        def copied(output: Tensor) -> Tensor:
            return output.to(self.model.dtype, copy=True).reshape(rows.size, -1)

        def make() -> Activations:
            seen = self.read(sequences, {site.hook: copied for site in sites})
            return Activations(rows, {site: seen[site.hook] for site in sites})

        return self.cache.get(("hooks outputs", tuple(sequences), sites), make) if keep else make()

    def run(self, batch: PromptBatch, interventions: Sequence[Intervention], readout: ReadoutLevel) -> list[Readouts]:
        restores = any(intervention.kind is RunKind.RESTORED for intervention in interventions)
        full = self.outputs(batch.sequences, batch.graph.sites) if restores else None
        every = ReadoutLevel.TOKENS in readout
        return [self._score(batch, self.logits(batch, each, full, every), readout) for each in interventions]

    def logits(
        self, batch: PromptBatch, intervention: Intervention, full: Activations | None = None, every: bool = False
    ) -> Logits:
        """Return an intervention's logits. A restored run needs `full`, the sites' outputs in the full run."""
        if intervention == FULL:
            return self.batch_logits(batch, (), every)
        restored = full if intervention.kind is RunKind.RESTORED else None
        # The masks stay on the host, where looking at them doesn't wait for the device.
        return self.masked_logits(batch, torch.from_numpy(batch.masks(intervention)), restored, every)

    def masked_logits(
        self, batch: PromptBatch, masks: Masks, restored: Activations | None = None, every: bool = False
    ) -> Logits:
        """Return the logits when each component carries `mask * live + (1 - mask) * ablated`.

        Autograd can follow them back to the masks and to the ablated values. `restored` stands in for the live outputs.
        """

        def blend(site: Site, output: UnitOutputs, mask: Tensor) -> Tensor:
            live = restored.of(site) if restored else output
            if mask.dtype == torch.bool:
                kept = mask.cpu().numpy()
                return live if kept.all() else torch.where(upload(kept, self.device), live, batch.replacements.of(site))
            dtype = torch.promote_types(mask.dtype, output.dtype)
            return torch.lerp(batch.replacements.of(site).to(dtype), live.to(dtype), mask.to(dtype)).to(output.dtype)

        _ = batch.replacements  # making them runs the model, which must not happen under these hooks
        return self.batch_logits(batch, site_hooks(batch, masks, blend), every)

    def batch_logits(self, batch: PromptBatch, hooks: Sequence[Hook] = (), every: bool = False) -> Logits:
        """Return the logits at the scored cells or, with `every`, at all."""
        scored = np.stack([batch.target.sequences, batch.target.positions])
        return self.forward(batch.sequences, hooks, None if every else scored)

    def full_logprobs(self, batch: PromptBatch) -> Logits:
        """Return the full run's log-probabilities at the scored cells."""
        return self.cache.get(("hooks logprobs", batch.target.key), lambda: log_softmax(self.batch_logits(batch)))

    def _score(self, batch: PromptBatch, logits: Logits, readout: ReadoutLevel) -> Readouts:
        target = batch.target
        full_logprobs = partial(self.full_logprobs, batch)
        if ReadoutLevel.TOKENS not in readout:
            return target.score(logits, readout, full_logprobs)
        flat = logits.flatten(0, 1)
        rows = np.arange(len(flat)).reshape(batch.shape)
        scored = flat[upload(target.pick(rows), self.device)]
        nll = target.token_nll(flat.__getitem__, rows, scored, None)
        return {**target.score(scored, readout, full_logprobs), "token_nll": nll}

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


def site_hooks(batch: PromptBatch, masks: Masks, edit: Callable[[Site, UnitOutputs, Tensor], Tensor]) -> list[Hook]:
    """Return a hook for each of the graph's sites, which sets its output to `edit(site, output, its units' masks)`."""
    units = [site.units for site in batch.graph.sites]
    if masks.shape[-1] != sum(units):
        raise ValueError(f"There are {masks.shape[-1]} masks for {sum(units)} units.")

    def on_site(site: Site, own: Tensor, value: Tensor, hook: Any) -> Tensor:
        return edit(site, value.reshape(*batch.shape, site.units, -1), own[..., None]).reshape(value.shape)

    by_site = zip(batch.graph.sites, masks.split(units, dim=-1), strict=True)
    return [(site.hook, partial(on_site, site, own)) for site, own in by_site]
