"""The curvature of a pretrained language model, written in plain NumPy: distilgpt2, with 82 million parameters.

    pip install ".[pretrained]"
    python examples/language_model.py [a model's name on Hugging Face, or a folder]

It downloads 350 MB, and needs about 6 GB of memory. A plot of the spectrum is saved in the current directory.
"""

import json
import math
import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from functrans import curvature, nn

TEXT = (
    "The curvature of a loss tells how far a step may go before the slope stops being a guide. In a large network "
    "nearly every direction is flat, and a few are very steep. Those few limit the learning rate, so it is worth "
    "knowing how steep they are, and in which layers of the model they lie."
)


def load(name):
    """The parameters, the number of attention heads, and the tokens of TEXT."""
    from huggingface_hub import snapshot_download
    from safetensors.numpy import load_file
    from tokenizers import Tokenizer

    files = ["model.safetensors", "config.json", "tokenizer.json"]
    folder = Path(name if Path(name).is_dir() else snapshot_download(name, allow_patterns=files))
    tensors = {key.removeprefix("transformer."): x for key, x in load_file(folder / files[0]).items()}
    # A checkpoint may hold the causal masks too.
    params = {key: x for key, x in tensors.items() if not key.endswith((".attn.bias", ".masked_bias"))}
    heads = json.loads((folder / files[1]).read_text("utf-8"))["n_head"]
    return params, heads, np.array([Tokenizer.from_file(str(folder / files[2])).encode(TEXT).ids])


def logits(params, tokens, heads):
    examples, length = tokens.shape

    def norm(x, name):
        return nn.layer_norm(x, params[f"{name}.weight"], params[f"{name}.bias"])

    def dense(x, name):
        return x @ params[f"{name}.weight"] + params[f"{name}.bias"]

    def attention(x):
        q, k, v = x.reshape(examples, length, 3, heads, -1).transpose(2, 0, 3, 1, 4)
        scores = np.where(np.tri(length, dtype=bool), q @ k.mT / math.sqrt(q.shape[-1]), -np.inf)
        return (nn.softmax(scores) @ v).transpose(0, 2, 1, 3).reshape(examples, length, -1)

    x = params["wte.weight"][tokens] + params["wpe.weight"][:length]
    for i in range(sum(name.endswith("ln_1.weight") for name in params)):
        x = x + dense(attention(dense(norm(x, f"h.{i}.ln_1"), f"h.{i}.attn.c_attn")), f"h.{i}.attn.c_proj")
        x = x + dense(nn.gelu(dense(norm(x, f"h.{i}.ln_2"), f"h.{i}.mlp.c_fc")), f"h.{i}.mlp.c_proj")
    return norm(x, "ln_f") @ params["wte.weight"].T


def study(params, heads, tokens, progress=None):
    def loss(params, tokens):
        return nn.cross_entropy(logits(params, tokens[:, :-1], heads), tokens[:, 1:])

    H = curvature.hessian(loss, params, [tokens], progress=progress)
    print(f"{H.shape[0]:,} parameters, {tokens.size} tokens, loss {loss(params, tokens):.3f}")
    print(top := H.eigs(top=2, tol=1e-3, vectors=False))

    traces = H.trace(32, by="leaf")
    layers = {}
    for name in params:
        layers.setdefault(".".join(name.split(".")[: 2 if name.startswith("h.") else 1]), []).append(name)
    print("Trace by layer, with a bound on its standard error")
    for layer, names in layers.items():
        value, stderr = (sum(part[name] for name in names) for part in (traces.value, traces.stderr))
        print(f"{layer:6}{value:12.1f} ± {stderr:.1f}")

    figure = Figure(layout="constrained")
    H.density(probes=1, steps=40).plot(figure.subplots())
    figure.savefig("language_model_spectrum.png")
    return top, traces


def main():
    study(*load(sys.argv[1] if sys.argv[1:] else "distilbert/distilgpt2"), progress=True)


if __name__ == "__main__":
    main()
