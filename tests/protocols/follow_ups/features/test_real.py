"""On an SAE that SAELens trains on Pythia's activations, and saves."""

import pytest
import torch
import transformers
from sae_lens import SAE, SAETrainer, TopKTrainingSAE, TopKTrainingSAEConfig
from sae_lens.config import SAETrainerConfig
from sae_lens.saes.sae import SAEMetadata

from circuiteval import evaluate
from circuiteval.core import DATA
from tests.protocols.follow_ups.features.helpers import lost, run_with

pytestmark = pytest.mark.real

NAME = "EleutherAI/pythia-70m"
LAYER = 1
STEPS = 120
BATCH = 128


def test_an_sae_that_sae_lens_trained(tmp_path):
    model = transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32, attn_implementation="eager")
    encode = transformers.AutoTokenizer.from_pretrained(NAME).encode
    block = model.gpt_neox.layers[LAYER]
    sentences = (DATA / "texts/cm1_corpus.txt").read_text().splitlines()[:16]
    streams = torch.cat([run_with(model, encode(text), block)[1][1:] for text in sentences])
    torch.manual_seed(0)
    metadata = SAEMetadata(model_name="pythia-70m", hook_name=f"blocks.{LAYER}.hook_resid_post")
    config = TopKTrainingSAEConfig(512, 256, k=8, normalize_activations="expected_average_only_in", metadata=metadata)
    training = SAETrainerConfig(STEPS * BATCH, BATCH, lr=3e-3, lr_end=3e-3, n_batches_for_norm_estimate=4)
    batches = iter(lambda: streams[torch.randint(len(streams), (BATCH,))], None)
    SAETrainer(training, TopKTrainingSAE(config), batches).fit().save_inference_model(tmp_path / "sae")
    (tmp_path / "corpus.txt").write_text("\n".join(sentences))

    # One of the sentences that it was trained on: so small an SAE fits no others.
    prompt = "The children built a dam of pebbles across the"
    answer = "stream"
    settings = {"sae": tmp_path / "sae", "corpus": tmp_path / "corpus.txt", "prompt": prompt, "answer": answer}
    keys = {f"protocol.{key}": value for key, value in settings.items()}
    result = evaluate("pythia-70m", protocols="features", settings=keys | {"engine": "hooks"})

    sae = SAE.load_from_disk(tmp_path / "sae").requires_grad_(False)
    tokens = encode(f"{prompt} {answer}")
    stream = run_with(model, tokens, block)[1][1:-1]
    explained = 1 - (stream - sae(stream)).square().sum() / (stream - streams.mean(0)).square().sum()
    assert result.metric("features.variance_explained").value == pytest.approx(float(explained), abs=1e-3)
    assert result.metric("features.l0").value == 8
    rows = result.tables["features.top"].to_dict("records")
    assert len(rows) == 20
    for row in rows[:3]:
        removed = [(row["position"], row["activation"] * sae.W_dec[row["feature"]])]
        # Pythia's log-probabilities through the bridge differ from plain Hugging Face's by up to 4e-3.
        assert row["effect"] == pytest.approx(lost(model, tokens, [len(tokens) - 1], block, removed), abs=0.01)
