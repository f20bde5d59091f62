"""A library-independent description of transformer towers, from which the optimized encoders are built.

Each `extract_*` function reads one library's attribute names, and raises AttributeError for another structure.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

QUICK_GELU_SCALE = 1.702
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "quick_gelu": lambda x: x * torch.sigmoid(QUICK_GELU_SCALE * x),
    "gelu": F.gelu,
    "tanh_gelu": partial(F.gelu, approximate="tanh"),
}


@dataclass(frozen=True)
class Block:
    """A pre-norm transformer block."""

    attention_norm: nn.LayerNorm
    qkv_weight: Tensor
    qkv_bias: Tensor
    head_count: int
    attention_output: nn.Linear
    mlp_norm: nn.LayerNorm
    up: nn.Linear
    activation: str
    down: nn.Linear


@dataclass(frozen=True)
class TextTower:
    """A causal text encoder that pools at the end token."""

    positional_embedding: Tensor
    blocks: list[Block]
    final_norm: nn.LayerNorm
    projection: Tensor


@dataclass(frozen=True)
class ClassToken:
    """The weights with which a ViT pools at its class token."""

    embedding: Tensor
    final_norm: nn.LayerNorm
    projection: Tensor


@dataclass(frozen=True)
class VisionTower:
    patch_embedding: nn.Conv2d
    positional_embedding: Tensor
    first_norm: nn.LayerNorm | None
    blocks: list[Block]
    pooling: ClassToken | nn.Module
    """A module maps the last block's output, of shape [images, tokens, width], to embeddings."""


def extract_clip_text(text: Any) -> TextTower:
    """Return the tower of the text encoder of clip-anytorch or open_clip."""
    blocks = list(map(_extract_clip_block, text.transformer.resblocks))
    projection = text.text_projection
    matrix = projection.weight.T if isinstance(projection, nn.Linear) else projection.detach()
    return TextTower(text.positional_embedding, blocks, text.ln_final, matrix)


def extract_clip_vision(visual: Any) -> VisionTower:
    """Return the tower of the ViT of clip-anytorch or open_clip, or of a timm ViT with attention pooling."""
    if trunk := getattr(visual, "trunk", None):
        blocks = list(map(_extract_timm_block, trunk.blocks))
        pooling = nn.Sequential(trunk.norm, trunk.attn_pool.eval(), trunk.fc_norm, trunk.head, visual.head)
        return VisionTower(trunk.patch_embed.proj, trunk.pos_embed.squeeze(0), None, blocks, pooling)
    blocks = list(map(_extract_clip_block, visual.transformer.resblocks))
    first_norm = None if isinstance(visual.ln_pre, nn.Identity) else visual.ln_pre
    class_token = ClassToken(visual.class_embedding, visual.ln_post, visual.proj.detach())
    return VisionTower(visual.conv1, visual.positional_embedding, first_norm, blocks, class_token)


def extract_transformers_text(model: Any) -> TextTower:
    text = model.text_model
    blocks = list(map(_extract_transformers_block, text.encoder.layers))
    positional_embedding = text.embeddings.position_embedding.weight
    return TextTower(positional_embedding, blocks, text.final_layer_norm, model.text_projection.weight.T)


def extract_transformers_vision(model: Any) -> VisionTower:
    vision, embeddings = model.vision_model, model.vision_model.embeddings
    pooling: ClassToken | nn.Module
    if hasattr(embeddings, "class_embedding"):
        pooling = ClassToken(embeddings.class_embedding, vision.post_layernorm, model.visual_projection.weight.T)
    else:
        pooling = nn.Sequential(vision.post_layernorm, vision.head)
    first_norm = getattr(vision, "pre_layrnorm", None)  # The misspelling is transformers'.
    blocks = list(map(_extract_transformers_block, vision.encoder.layers))
    return VisionTower(embeddings.patch_embedding, embeddings.position_embedding.weight, first_norm, blocks, pooling)


def _extract_clip_block(block: Any) -> Block:
    attention, mlp = block.attn, block.mlp
    attention_weights = attention.in_proj_weight, attention.in_proj_bias, attention.num_heads, attention.out_proj
    return Block(block.ln_1, *attention_weights, block.ln_2, mlp.c_fc, _identify_activation(mlp.gelu), mlp.c_proj)


def _extract_timm_block(block: Any) -> Block:
    attention, mlp = block.attn, block.mlp
    attention_weights = attention.qkv.weight, attention.qkv.bias, attention.num_heads, attention.proj
    return Block(block.norm1, *attention_weights, block.norm2, mlp.fc1, _identify_activation(mlp.act), mlp.fc2)


def _extract_transformers_block(block: Any) -> Block:
    attention, mlp = block.self_attn, block.mlp
    projections = attention.q_proj, attention.k_proj, attention.v_proj
    weight, bias = (torch.cat([getattr(layer, name) for layer in projections]) for name in ("weight", "bias"))
    attention_weights = weight, bias, attention.num_heads, attention.out_proj
    activation = _identify_activation(mlp.activation_fn)
    return Block(block.layer_norm1, *attention_weights, block.layer_norm2, mlp.fc1, activation, mlp.fc2)


def _identify_activation(function: Callable[[Tensor], Tensor]) -> str:
    """Return the name of the activation in `ACTIVATIONS` whose values are closest to those of `function`."""
    x = torch.linspace(-4, 4, 33, device="cpu", dtype=torch.float32)
    return min(ACTIVATIONS, key=lambda name: float((ACTIVATIONS[name](x) - function(x.clone())).abs().max()))
