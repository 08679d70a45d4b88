"""auto-circuit's side of `benchmarks.edges`. It runs in an environment of its own, and imports nothing of ours.

It reads one JSON request a line, and answers each with the LDs and the seconds that its two passes took.
"""

import json
import re
import sys
import time

import torch


def our_name(name: str) -> str:
    """`A5.5->A8.6.V` becomes `L5H5->L8H6.v`."""
    name = name.replace("Resid Start", "input").replace("Resid End", "logits").replace("MLP ", "M")
    return re.sub(r"\.[QKV]$", lambda port: port[0].lower(), re.sub(r"A(\d+)\.(\d+)", r"L\1H\2", name))


def main() -> None:
    answers, sys.stdout = sys.stdout, sys.stderr  # the libraries print as they load
    from auto_circuit.experiment_utils import load_tl_model
    from auto_circuit.types import AblationType
    from auto_circuit.utils.ablation_activations import src_ablations
    from auto_circuit.utils.graph_utils import patch_mode, patchable_model, set_all_masks

    device = torch.device(sys.argv[1])
    model = patchable_model(load_tl_model("gpt2", device), True, "last_seq", separate_qkv=True, device=device)
    edges = {our_name(edge.name): edge for edge in model.edges}
    for line in sys.stdin:
        asked = json.loads(line)
        clean, corrupt, pairs = (torch.tensor(asked[key], device=device) for key in ("clean", "corrupt", "answers"))
        set_all_masks(model, float(not asked["knockout"]))
        for name in asked["edges"]:
            edges[name].patch_mask(model).data[edges[name].patch_idx] = float(asked["knockout"])
        start = time.perf_counter()
        ablated = src_ablations(model, corrupt, AblationType.RESAMPLE)
        ablated[0, 0, 0, 0].item()
        reference = time.perf_counter() - start
        with torch.inference_mode(), patch_mode(model, ablated):
            start = time.perf_counter()
            answer, wrong = model(clean)[model.out_slice].gather(1, pairs).T
            lds = (answer - wrong).tolist()
            seconds = time.perf_counter() - start
        print(json.dumps({"ld": lds, "seconds": seconds, "reference": reference}), file=answers, flush=True)


if __name__ == "__main__":
    main()
