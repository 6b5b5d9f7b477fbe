#!/usr/bin/env python3
"""Write mlx-lm's float32 log-probabilities for a chat, for engine/tests/accuracy.rs.

    pip install 'mlx[cpu]==0.32.5' mlx-lm==0.32.2
    scripts/reference_logits.py MODEL_FOLDER engine/tests/data/reference.safetensors

A float checkpoint is run at 4, 8 and 16 bits, with the values that mlxchat quantizes it to.
A quantized checkpoint is run as stored.
"""

import argparse
import json
from pathlib import Path

import mlx.core as mx
from mlx import nn
from mlx.utils import tree_map
from mlx_lm import load

GROUP = 64
KEPT_TOKENS = 24

TURNS = [
    (
        "My sourdough loaves come out flat and dense. The starter is three weeks old and lives in the fridge. "
        "What should I change first?"
    ),
    (
        "Start with the starter. Take it out of the fridge two days before you bake, and feed it twice a day "
        "with equal weights of flour and water. It is ready when it doubles within six hours and smells like "
        "yogurt rather than vinegar.\n\nThen look at these three things:\n\n1. **Temperature.** Dough rises about "
        "twice as fast at 26 °C as at 18 °C, so a cold kitchen needs much more time.\n2. **Flour.** Bread flour "
        "with 12% protein or more holds gas better than plain flour.\n3. **Shaping.** Pull the surface tight, so "
        "that the loaf springs up instead of spreading out."
    ),
    "Thanks! Could you write a Python function that scales a recipe given in baker's percentages?",
    (
        "Here is a short one:\n\n```python\ndef scale(percentages: dict[str, float], dough_grams: float) -> "
        'dict[str, int]:\n    """Return the grams of each ingredient for one batch."""\n    flour = dough_grams '
        "* 100 / sum(percentages.values())\n    return {name: round(flour * share / 100) for name, share in "
        'percentages.items()}\n\n\nprint(scale({"flour": 100, "water": 72, "starter": 20, "salt": 2}, 970))\n```'
        "\n\nThe percentages add up to 194, so 970 grams of dough needs 500 grams of flour, 360 of water, 100 of "
        "starter and 10 of salt."
    ),
    "Why does the crust go soft overnight? And how do I ask for a well-baked loaf in French?",
    (
        "Water moves from the moist crumb to the dry crust as the bread rests, and a plastic bag keeps it from "
        "escaping. Store the loaf cut side down on a board, or wrap it in a cloth. Five minutes in a hot oven "
        "makes the crust crisp again.\n\nIn a French bakery you can say: « Un pain bien cuit, s'il vous plaît. » "
        "If you prefer it pale, ask for « pas trop cuit » instead. Most bakers are glad to pick one out for you."
    ),
]


def as_bfloat16(values: mx.array) -> mx.array:
    return values.astype(mx.bfloat16).astype(mx.float32)


def quantized(weight: mx.array, bits: int) -> mx.array:
    """Spread the codes of each group evenly from its least weight to its greatest."""
    if weight.ndim != 2 or bits == 16:
        return weight
    groups, top = weight.reshape(-1, GROUP), 2**bits - 1
    bias = as_bfloat16(groups.min(axis=1, keepdims=True))
    scale = as_bfloat16((groups.max(axis=1, keepdims=True) - bias) / top)
    codes = mx.clip(mx.round((groups - bias) / mx.where(scale == 0, 1, scale)), 0, top)
    return (scale * codes + bias).reshape(weight.shape)


def log_probabilities(folder: Path, bits: int, tokens: mx.array) -> mx.array:
    model = load(str(folder))[0]
    model.set_dtype(mx.float32)
    if stored_bits(folder) is None:
        model.update(tree_map(lambda weight: quantized(weight, bits), model.parameters()))
    logits = nn.log_softmax(model(tokens[None])[0])
    mx.eval(logits)
    return logits


def stored_bits(folder: Path) -> int | None:
    config = json.loads((folder / "config.json").read_text())
    return int(config["quantization"]["bits"]) if "quantization" in config else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("out", type=Path, help=f"gets the {KEPT_TOKENS} likeliest tokens of each position")
    parser.add_argument("--full", type=Path, help="gets every token")
    arguments = parser.parse_args()

    chat = [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(TURNS)]
    tokens = mx.array(load(str(arguments.model), lazy=True)[1].apply_chat_template(chat), dtype=mx.uint32)
    stored = stored_bits(arguments.model)
    results = {bits: log_probabilities(arguments.model, bits, tokens) for bits in ([stored] if stored else [4, 8, 16])}

    for path, kept in [(arguments.out, KEPT_TOKENS), (arguments.full, None)]:
        if path is not None:
            tensors = {"tokens": tokens}
            for bits, result in results.items():
                ids = mx.argsort(-result, axis=1)[:, :kept]
                tensors[f"ids_{bits}"] = ids.astype(mx.uint16)
                tensors[f"log_probabilities_{bits}"] = mx.take_along_axis(result, ids, axis=1)
            mx.save_safetensors(str(path), tensors)


if __name__ == "__main__":
    main()
