"""In-place optimizations of CLIP's ViT that make a backward pass cheaper and do not change the embeddings."""

from typing import Any

import torch
from torch import Tensor, nn

QUICK_GELU_SCALE = 1.702


class ClassTokenBlock(nn.Module):
    """The last transformer block, computed for the class token only. Tokens are on the first axis."""

    def __init__(self, block: Any) -> None:
        super().__init__()
        self.block = block

    def forward(self, x: Tensor) -> Tensor:
        normalized_tokens = self.block.ln_1(x)
        x = x[:1] + self.block.attn(normalized_tokens[:1], normalized_tokens, normalized_tokens, need_weights=False)[0]
        x = x + self.block.mlp(self.block.ln_2(x))
        return x


def is_openai_vit(visual: nn.Module) -> bool:
    return type(visual).__module__ == "clip.model" and hasattr(visual, "transformer")


@torch.no_grad()
def optimize_vit_in_place(visual: Any) -> None:
    """Replace QuickGELU with SiLU in `visual`, and compute its last block for the class token only.

    The MLP weights are rescaled, so `visual` must be a private copy, and the caller must not train those weights.
    """
    blocks = visual.transformer.resblocks
    for block in blocks:
        # QuickGELU(x) = silu(1.702 x) / 1.702. Autograd saves one tensor for SiLU, and two for QuickGELU.
        block.mlp.c_fc.weight *= QUICK_GELU_SCALE
        block.mlp.c_fc.bias *= QUICK_GELU_SCALE
        block.mlp.gelu = nn.SiLU()
        block.mlp.c_proj.weight /= QUICK_GELU_SCALE
    blocks[-1] = ClassTokenBlock(blocks[-1])
