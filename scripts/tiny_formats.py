"""Writes a tiny checkpoint in each weight format, for `engine/tests/families`."""

import itertools
from collections.abc import Callable
from typing import Any

import mlx.core as mx
from mlx_lm.utils import quantize_model

from tiny_checkpoints import DATA, Case, Config, write
from tiny_families import BASE, QWEN3_MOE

Convert = Callable[[Any, Config], Config]

LLAMA = BASE | {"model_type": "llama", "num_hidden_layers": 1, "tie_word_embeddings": True}
# Every matrix can have groups of 128.
WIDE_LLAMA = LLAMA | {"hidden_size": 128, "intermediate_size": 128, "num_key_value_heads": 1, "head_dim": 32}
MOE = QWEN3_MOE | {"num_hidden_layers": 1, "mlp_only_layers": [], "norm_topk_prob": True}


def affine(bits: int, group: int) -> Config:
    return {"bits": bits, "group_size": group, "mode": "affine"}


def micro(mode: str) -> Config:
    return {"bits": 8 if mode == "mxfp8" else 4, "group_size": 16 if mode == "nvfp4" else 32, "mode": mode}


def quantized(default: Config, own: Callable[[str], Config | bool] = lambda _: True, **options: bool) -> Convert:
    """`own` gives a module's format by its last name."""

    def convert(model: Any, config: Config) -> Config:
        def predicate(path: str, _: Any) -> Config | bool:
            return own(path.rsplit(".", 1)[-1])

        return dict(quantize_model(model, config, **default, **options, quant_predicate=predicate)[1])

    return convert


def in_every_group_size(bits: int) -> Convert:
    groups = itertools.cycle([32, 64, 128])
    return quantized(affine(bits, 64), lambda _: affine(bits, next(groups)))


def typed(dtype: Any, then: Convert = lambda _, config: config) -> Convert:
    def convert(model: Any, config: Config) -> Config:
        model.set_dtype(dtype)
        # So that the weights need all of the type's bits.
        model.apply(lambda weight: weight * 1.0123)
        return then(model, config)

    return convert


def gather_qmm(x: Any, codes: Any, scales: Any, biases: Any, global_scale: Any, **options: Any) -> Any:
    """MLX takes a global scale only on a GPU, so here its own dequantizing stands in."""
    if global_scale is None:
        return mlx_gather_qmm(x, codes, scales, biases, **options)
    experts = [
        mx.dequantize(codes[index], scales[index], mode="nvfp4", global_scale=scale, dtype=mx.float32)
        for index, scale in enumerate(global_scale)
    ]
    return mx.gather_mm(x, mx.stack(experts).swapaxes(1, 2), rhs_indices=options["rhs_indices"])


MIXED: dict[str, Config | bool] = {
    "embed_tokens": affine(6, 64),
    "q_proj": micro("mxfp4"),
    "v_proj": False,
    "gate_proj": affine(3, 128),
    "up_proj": micro("mxfp8"),
    "down_proj": micro("nvfp4"),
}
MIXED_EXPERTS: dict[str, Config | bool] = {"up_proj": affine(5, 32), "down_proj": micro("mxfp8"), "gate": False}
CASES = {
    **{f"affine-{bits}": Case(WIDE_LLAMA, convert=in_every_group_size(bits)) for bits in [1, 2, 3, 4, 5, 6, 8]},
    **{mode: Case(LLAMA, convert=quantized(micro(mode))) for mode in ["mxfp4", "mxfp8", "nvfp4"]},
    "bf16": Case(LLAMA),
    "f16": Case(LLAMA, convert=typed(mx.float16)),
    "f32": Case(LLAMA, convert=typed(mx.float32)),
    "f16-scales": Case(LLAMA, convert=typed(mx.float16, quantized(affine(4, 32)))),
    "f32-scales": Case(LLAMA, convert=typed(mx.float32, quantized(affine(8, 32)))),
    "mixed": Case(
        WIDE_LLAMA | {"attention_bias": True, "mlp_bias": True},
        convert=quantized(affine(4, 64), lambda name: MIXED.get(name, True)),
    ),
    "mixed-experts": Case(MOE, convert=quantized(affine(4, 32), lambda name: MIXED_EXPERTS.get(name, True))),
    "nvfp4-global-scale": Case(MOE, convert=quantized(micro("nvfp4"), lambda name: name != "gate", global_scale=True)),
}

if __name__ == "__main__":
    mlx_gather_qmm, mx.gather_qmm = mx.gather_qmm, gather_qmm
    for case_name, case in CASES.items():
        # At one bit, every weight becomes its group's least or greatest.
        write(DATA / "formats" / case_name, case, 0.4 if case_name == "affine-1" else 1.0)
