"""The right answers, from a plain model and torch's own hooks. Nothing here uses the engine or a bridge."""

from contextlib import ExitStack
from unittest import mock

import torch

from tests.tiny import HEADS, LAYERS


class Oracle:
    def __init__(self, family, model=None):
        self.family, self.model = family, (model or family.build()).requires_grad_(False)
        self.layers = list(self.model.get_submodule(family.layers))
        self.embed, self.unembed = self.model.get_submodule(family.embed), self.model.get_submodule(family.unembed)
        self.final_norm = family.final_norm and self.model.get_submodule(family.final_norm)

    def part(self, layer, role):
        path = getattr(self.family, role)
        return path and self.layers[layer].get_submodule(path)

    def logprobs(self, tokens, before=(), after=()):
        """`before` and `after` pair modules with functions of their input, or of their output."""

        def on_output(edit, output):
            return (edit(output[0]), *output[1:]) if isinstance(output, tuple) else edit(output)

        with ExitStack() as hooks:
            for module, edit in before:
                hooks.enter_context(module.register_forward_pre_hook(lambda m, x, edit=edit: edit(x[0])))
            for module, edit in after:
                hooks.enter_context(module.register_forward_hook(lambda m, x, y, edit=edit: on_output(edit, y)))
            output = self.model(torch.as_tensor(tokens), use_cache=False)
        return getattr(output, "logits", output).log_softmax(-1)

    def with_nodes(self, tokens, edit, before=(), after=()):
        """`edit(name, output)` gives each node's output, as [prompt, position, feature]. The embedding is `input`."""
        shape = (*torch.as_tensor(tokens).shape, -1)

        def heads(layer):
            return lambda z: torch.cat([edit(f"L{layer}H{h}", each) for h, each in enumerate(z.chunk(HEADS, -1))], -1)

        def whole(name):
            return lambda output: edit(name, output.view(shape)).reshape(output.shape)

        mlps = [(self.part(i, "mlp"), whole(f"M{i}")) for i in range(LAYERS) if self.family.mlp]
        outs = [(self.part(i, "out"), heads(i)) for i in range(LAYERS)]
        return self.logprobs(tokens, [*outs, *before], [(self.embed, whole("input")), *mlps, *after])

    def outputs(self, tokens):
        kept = {}
        self.with_nodes(tokens, kept.setdefault)
        return kept

    def head_readings(self, tokens):
        """At the last token, each as [layer, head]: mean |z|, the RMS of the direct logits, and the mean |score|."""
        softmax, scores = torch.nn.functional.softmax, []

        def noted(values, *arguments, **options):
            scores.append(values[0, :, -1])
            return softmax(values, *arguments, **options)

        with mock.patch("torch.nn.functional.softmax", noted):
            outputs = self.outputs([tokens])
        z = torch.stack([outputs[f"L{i}H{h}"][0, -1] for i in range(LAYERS) for h in range(HEADS)])
        z, scores = z.view(LAYERS, HEADS, -1), torch.stack(scores)
        rms = self.final_norm and torch.stack(
            [self._direct_logits(i, z[i]).std(1, correction=0) for i in range(LAYERS)]
        )
        return z.abs().mean(-1), rms, scores.abs().where(scores > -1e30, torch.nan).nanmean(-1)

    def _direct_logits(self, layer, z):
        out, norm = self.part(layer, "out"), self.part(layer, "after_attention")
        alone = torch.block_diag(*z)
        written = out(alone) - out(0 * alone)
        if norm:
            total = out(z.flatten())
            written = written * norm(total) / total
        gain = self.final_norm.weight + type(self.final_norm).__name__.startswith("Gemma")
        return (written * gain) @ self.unembed.weight.T

    def greedy(self, tokens, limit):
        written = ()
        while len(written) < limit and 0 not in written:
            written += (int(self.logprobs([tokens + written])[0, -1].argmax()),)
        return tuple(token for token in written if token)

    def lens(self, tokens, layer):
        """The last token's log-probabilities, if the stream after this layer were the last."""
        kept = {}
        copy = [(self.layers[layer], lambda x: kept.setdefault(0, x)), (self.layers[-1], lambda x: kept[0])]
        return self.logprobs([tokens], after=copy)[0, -1]

    def traced(self, tokens, noise, kind, layer, position):
        """The last token's log-probabilities for each draw of `noise` on the embeddings, with one site restored."""
        attention = self.part(layer, "after_attention") or self.part(layer, "out")
        site = {"residual": self.layers[layer], "attention": attention, "mlp": self.part(layer, "mlp")}[kind]
        copies, kept = [tokens] * len(noise), {}

        def restore(output):
            spread = output.reshape(len(noise), len(tokens), -1).clone()
            spread[:, position] = kept.setdefault(0, spread.clone())[:, position]
            return spread.view(output.shape)

        self.logprobs(copies, after=[(site, restore)])
        return self.logprobs(copies, after=[(self.embed, lambda x: x + noise), (site, restore)])[:, -1]


class EdgeOracle(Oracle):
    """Hooks give every head's q, k and v, every MLP and the final norm an input of their own."""

    def __init__(self, family):
        super().__init__(family, family.build() if family.fused else ungrouped(family))

    def with_edges(self, tokens, mask_of, ablated, carried=None):
        """An edge carries its mask times its source's output in this run (or in `carried`), and the rest `ablated`."""
        live = {}
        wpe = getattr(self.model.base_model, "wpe", None)
        parallel = getattr(self.model.config, "use_parallel_residual", False)

        def read(destination, heads_below, mlps_below):
            def of(source):
                mask = mask_of(f"{source}->{destination}")
                return mask * (carried or live)[source] + (1 - mask) * ablated[source]

            stream = of("input") + (0 if wpe is None else wpe.weight[: len(tokens[0])])
            for i in range(heads_below):
                written = self.part(i, "out").forward(torch.cat([of(f"L{i}H{h}") for h in range(HEADS)], -1))
                norm = self.part(i, "after_attention")
                stream = stream + (norm.forward(written) if norm else written)
            return stream + sum(of(f"M{i}") for i in range(mlps_below))

        def projected(layer, module, slots):
            """`slots` names the destination behind each equal part of the module's output."""
            norm = self.part(layer, "before_attention")
            whole = (module.forward(norm.forward(read(slot, layer, layer))) for slot in slots)
            return torch.cat([each.chunk(len(slots), -1)[i] for i, each in enumerate(whole)], -1)

        before, after = [(self.final_norm, lambda x: read("logits", LAYERS, LAYERS))], []
        for i in range(LAYERS):
            before.append((self.part(i, "before_mlp"), lambda x, i=i: read(f"M{i}", i + (not parallel), i)))
            for module, slots in self._projections(i):
                after.append((module, lambda y, i=i, module=module, slots=slots: projected(i, module, slots)))
        return self.with_nodes(tokens, live.setdefault, before, after)

    def _projections(self, layer):
        slots = {port: [f"L{layer}H{h}.{port}" for h in range(HEADS)] for port in "qkv"}
        if not self.family.fused:
            return [(self.layers[layer].get_submodule(f"self_attn.{port}_proj"), slots[port]) for port in "qkv"]
        by_head = self.model.config.model_type == "gpt_neox"
        groups = zip(*slots.values(), strict=True) if by_head else slots.values()
        return [(self.part(layer, "fused"), [slot for group in groups for slot in group])]


def ungrouped(family):
    """The same function, with keys and values of its own for each query head."""
    grouped, model = family.build(), family.build(num_key_value_heads=HEADS)
    groups = grouped.config.num_key_value_heads

    def repeated(weight):
        return weight.unflatten(0, (groups, -1)).repeat_interleave(HEADS // groups, 0).flatten(0, 1)

    weights = grouped.state_dict().items()
    model.load_state_dict({name: repeated(w) if "k_proj" in name or "v_proj" in name else w for name, w in weights})
    return model
