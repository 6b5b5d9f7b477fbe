#!/usr/bin/env python3
"""Write mlx-lm's float32 log-probabilities for a chat, for engine/tests/accuracy.rs.

    pip install 'mlx[cpu]==0.32.5' mlx-lm==0.32.2
    scripts/reference_logits.py MODEL_FOLDER engine/tests/data/reference.safetensors

A float checkpoint is run at 4, 8 and 16 bits, with the values that mlxchat quantizes it to, and
with those of `mlx_lm.convert -q`. A quantized checkpoint is run as stored.
"""

import argparse
import json
import math
import subprocess
import tempfile
from pathlib import Path

import mlx.core as mx
from mlx import nn
from mlx.utils import tree_flatten
from mlx_lm import load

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

Weights = dict[str, mx.array]


def dequantized(codes: mx.array, scales: mx.array, biases: mx.array, bits: int) -> mx.array:
    group = codes.shape[1] * 32 // bits // scales.shape[1]
    return mx.dequantize(codes, scales.astype(mx.float32), biases.astype(mx.float32), group, bits)


def quantized_by_mlxchat(folder: Path, bits: int) -> Weights:
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch) / "quantized.safetensors"
        example = ["cargo", "run", "-q", "-p", "engine", "--example", "quantize", "--"]
        subprocess.run([*example, str(folder.resolve()), str(bits), str(out)], check=True, cwd=Path(__file__).parent)
        parts = mx.load(str(out))
        mx.eval(parts)
    names = [name for name in parts if name.endswith(".weight")]
    return {name: dequantized(parts[name], parts[f"{name}.scales"], parts[f"{name}.biases"], bits) for name in names}


def weight_error(weights: Weights, exact: Weights) -> float:
    """The length of the error, as a share of the length of the weights."""
    error = sum(float(mx.square(weight - exact[name]).sum()) for name, weight in weights.items())
    return math.sqrt(error / sum(float(mx.square(exact[name].astype(mx.float32)).sum()) for name in weights))


def log_probabilities(folder: Path, tokens: mx.array, replaced: Weights) -> mx.array:
    model = load(str(folder))[0]
    model.set_dtype(mx.float32)
    model.load_weights(list(replaced.items()), strict=False)
    logits = nn.log_softmax(model(tokens[None])[0])
    mx.eval(logits)
    return logits


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("out", type=Path, help=f"gets the {KEPT_TOKENS} likeliest tokens of each position")
    parser.add_argument("--full", type=Path, help="gets every token")
    arguments = parser.parse_args()
    folder = arguments.model

    chat = [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(TURNS)]
    model, tokenizer = load(str(folder), lazy=True)
    tokens = mx.array(tokenizer.apply_chat_template(chat), dtype=mx.uint32)
    stored = json.loads((folder / "config.json").read_text()).get("quantization")
    results, converted = {stored["bits"] if stored else 16: log_probabilities(folder, tokens, {})}, None
    if not stored:
        exact, ours = dict(tree_flatten(model.parameters())), quantized_by_mlxchat(folder, 4)
        theirs = {}
        for name in ours:
            codes, scales, biases = mx.quantize(exact[name])
            theirs[name] = dequantized(codes, scales, biases, 4)
        print(f"4-bit weight error: {weight_error(ours, exact):.4f}; mlx-lm's: {weight_error(theirs, exact):.4f}")
        converted = log_probabilities(folder, tokens, theirs)
        results[4] = log_probabilities(folder, tokens, ours)
        results[8] = log_probabilities(folder, tokens, quantized_by_mlxchat(folder, 8))

    for path, kept in [(arguments.out, KEPT_TOKENS), (arguments.full, None)]:
        if path is not None:
            tensors = {"tokens": tokens}
            for bits, result in results.items():
                ids = mx.argpartition(-result, KEPT_TOKENS, axis=1)[:, :kept]
                tensors[f"ids_{bits}"] = ids
                tensors[f"log_probabilities_{bits}"] = mx.take_along_axis(result, ids, axis=1)
            if converted is not None:
                tensors["converted_log_probabilities"] = mx.take_along_axis(converted, tensors["ids_16"], axis=1)
            mx.save_safetensors(str(path), tensors)


if __name__ == "__main__":
    main()
