"""The sharpness of a pretrained ResNet-18, as a whole and stage by stage, on crops of two photographs.

    pip install ".[pretrained,examples]"
    python examples/resnet.py [a model's name on Hugging Face, or a folder]

It downloads 47 MB. The labels are the model's own predictions.
"""

import sys
from pathlib import Path

import numpy as np

from functrans import curvature, nn


def load(name):
    """The parameters, and the running moments of the batch norms."""
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    file = "model.safetensors"
    tensors = load_file(Path(name, file) if Path(name).is_dir() else hf_hub_download(name, file))
    params = {key: x for key, x in tensors.items() if key.endswith(("weight", "bias"))}
    return params, {key: x for key, x in tensors.items() if ".running_" in key}


def photographs():
    from sklearn.datasets import load_sample_images

    crops = np.array([image[::2, 48:-48:2][:, 29:-29] for image in load_sample_images().images]) / 255
    return ((crops - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).astype(np.float32)


def logits(params, moments, images):
    def layer(x, conv, norm, stride=1):
        kernel = params[f"{conv}.weight"].transpose(2, 3, 1, 0)
        x = nn.conv(x, kernel, stride=stride, padding=len(kernel) // 2)
        running = moments[f"{norm}.running_mean"], moments[f"{norm}.running_var"]
        return nn.batch_norm(x, params[f"{norm}.weight"], params[f"{norm}.bias"], running, training=False)[0]

    x = nn.max_pool(nn.relu(layer(images, "conv1", "bn1", 2)), 3, stride=2, padding=1)
    for block in sorted(key.removesuffix(".conv2.weight") for key in params if key.endswith(".conv2.weight")):
        stride = 2 if f"{block}.downsample.0.weight" in params else 1
        hidden = nn.relu(layer(x, f"{block}.conv1", f"{block}.bn1", stride))
        shortcut = layer(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if stride == 2 else x
        x = nn.relu(shortcut + layer(hidden, f"{block}.conv2", f"{block}.bn2"))
    return x.mean(axis=(1, 2)) @ params["fc.weight"].T + params["fc.bias"]


def study(params, moments, images, progress=None):
    def loss(params, batch):
        return nn.cross_entropy(logits(params, moments, batch[0]), batch[1])

    labels = logits(params, moments, images).argmax(axis=1)
    H = curvature.hessian(loss, params, [(images, labels)], progress=progress)
    print(f"{H.shape[0]:,} parameters, classes {labels}")
    sharpness = {"all": H.eigs().values[0]}
    for stage in sorted({key.split(".")[0] for key in params if key.startswith(("layer", "fc"))}):
        sharpness[stage] = H.block(f"{stage}.*").eigs(tol=1e-3).values[0]
    for part, value in sharpness.items():
        print(f"{part:8}{value:10.2f}")
    return sharpness


def main():
    study(*load(sys.argv[1] if sys.argv[1:] else "timm/resnet18.a1_in1k"), photographs(), progress=True)


if __name__ == "__main__":
    main()
