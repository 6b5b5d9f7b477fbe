"""Writes tiny random checkpoints with mlx-lm, each beside the float32 logits that mlx-lm gives for it.

Needs mlx-lm 0.32.2. `tiny_families.py` lists the architectures.
"""

import copy
import json
import shutil
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import mlx.core as mx
from mlx.utils import tree_flatten
from mlx_lm import utils
from mlx_lm.models.cache import make_prompt_cache

DATA = Path(__file__).resolve().parent.parent / "engine" / "tests" / "data"
VOCABULARY = 72
# Each step's length. The long one wraps every ring, and its logits are not kept.
STEPS = [13, *[1] * 11, 800, 5, *[1] * 7]
LONGEST_KEPT = 13

Config = dict[str, Any]
Weights = dict[str, Any]


@dataclass
class Case:
    config: Config
    # Keys whose removal has to change the logits.
    features: list[str] = field(default_factory=list)
    # Changes the model before it is saved, as quantizing does, and gives the config to save.
    convert: Callable[[Any, Config], Config] | None = None
    # Turns mlx-lm's tensors into those of the model's makers.
    rename: Callable[[Weights], Weights] | None = None


def randomize(model: Any, weight_gain: float) -> None:
    """Every tensor gets values that matter. Initial ones leave norms at 1 and biases at 0."""
    weights = []
    for name, tensor in tree_flatten(model.parameters()):
        values = mx.random.normal(tensor.shape)
        if name.endswith(("bias", "sinks", "A_log")):
            values = values * 0.5
        elif tensor.ndim == 1:
            values = 1 + values * 0.25
        elif name.endswith(("mlp.gate.weight", "router.weight", "router.proj.weight")):
            # As in a trained model, the last expert that is chosen gets a small share.
            values = values * 2 / tensor.shape[-1] ** 0.5 * (tensor.shape[-1] ** 0.5 if ".proj" in name else 1)
        elif "conv" in name and tensor.shape[-1] == 1:
            values = values * 0.6
        else:
            values = values * weight_gain / tensor.shape[-1] ** 0.5
        weights.append((name, values.astype(mx.bfloat16)))
    model.load_weights(weights)


def write(folder: Path, case: Case, weight_gain: float = 1.0) -> None:
    mx.random.seed(zlib.crc32(folder.name.encode()))
    config = copy.deepcopy(case.config)
    model_class, arguments = utils._get_classes(config)
    model = model_class(arguments.from_dict(copy.deepcopy(config)))
    randomize(model, weight_gain)
    if case.convert:
        config = case.convert(model, config)
    shutil.rmtree(folder, ignore_errors=True)
    utils.save_model(folder, model)
    (folder / "model.safetensors.index.json").unlink()
    if case.rename:
        weights = case.rename(dict(tree_flatten(model.parameters())))
        mx.save_safetensors(str(folder / "model.safetensors"), weights)
    (folder / "config.json").write_text(json.dumps(config) + "\n")

    model, _ = utils.load_model(folder)
    model.set_dtype(mx.float32)
    tokens = mx.random.randint(0, VOCABULARY, (sum(STEPS),)).astype(mx.uint32)
    cache, kept, start = make_prompt_cache(model), [], 0
    for step in STEPS:
        logits = model(tokens[None, start : start + step], cache=cache)[0]
        mx.eval(logits)
        kept += [logits] if step <= LONGEST_KEPT else []
        start += step
    expected = {
        "tokens": tokens,
        "steps": mx.array(STEPS, dtype=mx.uint32),
        "logits": mx.concatenate(kept).astype(mx.float32),
    }
    mx.save_safetensors(str(folder / "expected.safetensors"), expected, {"features": " ".join(case.features)})
