"""A transformer block, split into steps so that each encoder can implement its own attention."""

import copy
import threading
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..backbones.towers import ACTIVATIONS, QUICK_GELU_SCALE, Block
from ..devices import DeviceConfig
from ..onednn import addmm


def move_to_device(weight: Tensor, device_config: DeviceConfig) -> Tensor:
    """Return `weight` with the configured device and dtype. No copy is made if both already match."""
    return weight.detach().to(device_config.device, device_config.dtype)


def move_module_to_device(module: nn.Module, device_config: DeviceConfig, excluded: nn.Module | None = None) -> Any:
    """Return a copy of the fp32 CPU `module`, without `excluded`, on the device. No copy is made for fp32 on a CPU."""
    if device_config.device.type == "cpu" and device_config.dtype == torch.float32:
        return module
    return copy.deepcopy(module, {id(excluded): None}).to(device_config.device, device_config.dtype)


def normalize_embeddings(vectors: Tensor) -> Tensor:
    return F.normalize(vectors.float(), dim=-1)


class LayerNorm:
    def __init__(self, module: nn.LayerNorm, device_config: DeviceConfig) -> None:
        self.eps = module.eps
        self.weight = move_to_device(module.weight, device_config)
        self.bias = move_to_device(module.bias, device_config)

    def __call__(self, x: Tensor) -> Tensor:
        return F.layer_norm(x, self.weight.shape, self.weight, self.bias, self.eps)


class ScratchBuffer(threading.local):
    """A reusable per-thread output buffer for large matrix products. It avoids the page faults of CPU allocations."""

    def __init__(self) -> None:
        self._buffer = torch.empty(0)

    def get_output(self, rows: Tensor, column_count: int) -> Tensor | None:
        """Return an output tensor of shape [len(rows), column_count], or None under autograd or on a GPU."""
        if rows.requires_grad or not rows.is_cpu:
            return None
        if len(self._buffer) < len(rows) * column_count or self._buffer.dtype != rows.dtype:
            with torch.inference_mode(False):  # The buffer is reused outside the caller's inference mode.
                self._buffer = torch.empty(len(rows) * column_count, dtype=rows.dtype)
        return self._buffer[: len(rows) * column_count].view(-1, column_count)


class TransformerBlock:
    def __init__(self, block: Block, device_config: DeviceConfig, scratch_buffer: ScratchBuffer) -> None:
        def load_linear(layer: nn.Linear) -> tuple[Tensor, Tensor]:
            return move_to_device(layer.weight, device_config).T, move_to_device(layer.bias, device_config)

        self._scratch_buffer = scratch_buffer
        self.head_count, self._activation = block.head_count, block.activation
        self.attention_norm, self.mlp_norm = (
            LayerNorm(block.attention_norm, device_config),
            LayerNorm(block.mlp_norm, device_config),
        )
        self.qkv_weight = move_to_device(block.qkv_weight, device_config)
        self.qkv_bias = move_to_device(block.qkv_bias, device_config)
        self.out_weight, self.out_bias = load_linear(block.attention_output)
        self.up_weight, self.up_bias = load_linear(block.up)
        self.down_weight, self.down_bias = load_linear(block.down)
        # QuickGELU(x) = silu(1.702 x) / 1.702, and both factors fold into the matrix products.
        self._activation_scale = QUICK_GELU_SCALE if block.activation == "quick_gelu" else 1
        if device_config.device.type == "cuda":  # cuBLAS fuses a bias into a product only if the bias is not scaled.
            scale, self._activation_scale = self._activation_scale, 1
            self.up_weight = move_to_device(scale * block.up.weight, device_config).T
            self.up_bias = move_to_device(scale * block.up.bias, device_config)
            self.down_weight = move_to_device(block.down.weight / scale, device_config).T

    def project_qkv(self, x: Tensor, allocate: bool = False) -> Tensor:
        """Return the concatenated queries, keys and values, of shape [..., 3 * width].

        Unless `allocate` is set, the result is stored in the scratch buffer that all blocks share. The next call to
        `project_qkv` or `compute_output` on any block overwrites the result.
        """
        rows = self.attention_norm(x).flatten(0, -2)
        out = None if allocate else self._scratch_buffer.get_output(rows, len(self.qkv_bias))
        return addmm(self.qkv_bias, rows, self.qkv_weight.T, out=out).unflatten(0, x.shape[:-1])

    def split_heads(self, qkv: Tensor) -> tuple[Tensor, ...]:
        """Return the queries, keys and values in `qkv`, each of shape [batch, heads, tokens, head width]."""
        return qkv.unflatten(-1, (3, self.head_count, -1)).permute(2, 0, 3, 1, 4).unbind()

    def compute_attention(self, qkv: Tensor, mask: Tensor | None = None) -> Tensor:
        queries, keys, values = self.split_heads(qkv)
        return F.scaled_dot_product_attention(queries, keys, values, mask).transpose(1, 2).flatten(2)

    def compute_first_token_attention(self, x: Tensor) -> Tensor:
        """Return the first token's attention output, of shape [batch, width]. `x` has shape [batch, tokens, width].

        With one query, it is cheaper to apply the key projection to the query, and the value projection after the
        weighted sum. The key bias adds a constant to all scores, so it cancels in the softmax.
        """
        normalized_tokens = self.attention_norm(x)
        query_weight, key_weight, value_weight = self.qkv_weight.unflatten(0, (3, self.head_count, -1))
        query_bias, _, value_bias = self.qkv_bias.chunk(3)
        query = F.linear(normalized_tokens[:, 0], query_weight.flatten(0, 1), query_bias).unflatten(
            1, (self.head_count, -1)
        )
        projected_query = torch.einsum("bhd,hdw->bhw", query * query.shape[-1] ** -0.5, key_weight)
        weighted_sum = (projected_query @ normalized_tokens.mT).softmax(-1) @ normalized_tokens
        return torch.einsum("bhw,hdw->bhd", weighted_sum, value_weight).flatten(1) + value_bias

    def compute_output(self, x: Tensor, attention_output: Tensor) -> Tensor:
        """Apply the output projection, the MLP and both residual connections to the block's input `x`."""
        rows = (x + self.out_bias).expand_as(attention_output).contiguous().flatten(0, -2)
        addmm(rows, attention_output.flatten(0, -2), self.out_weight, out=rows)
        out = self._scratch_buffer.get_output(rows, len(self.up_bias))
        scale = self._activation_scale
        hidden = addmm(self.up_bias, self.mlp_norm(rows), self.up_weight, beta=scale, alpha=scale, out=out)
        rows = rows + self.down_bias if rows.requires_grad else rows.add_(self.down_bias)
        return addmm(rows, self._activate(hidden), self.down_weight, alpha=1 / scale, out=rows).view_as(
            attention_output
        )

    def _activate(self, hidden: Tensor) -> Tensor:
        """Apply the activation, in place unless `hidden` requires gradients."""
        if self._activation == "quick_gelu":
            return F.silu(hidden, inplace=not hidden.requires_grad)
        if hidden.requires_grad:
            return ACTIVATIONS[self._activation](hidden)
        return torch.ops.aten.gelu_(hidden, approximate="tanh" if self._activation == "tanh_gelu" else "none")
