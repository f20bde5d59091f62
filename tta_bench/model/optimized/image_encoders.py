"""The image encoders. Each call takes one chunk of images, and returns L2-normalized embeddings."""

import copy
from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from ..backbones.towers import ClassToken, VisionTower
from ..devices import DeviceConfig
from .layers import (
    LayerNorm,
    ScratchBuffer,
    TransformerBlock,
    move_module_to_device,
    move_to_device,
    normalize_embeddings,
)

# For each block, the keys and values of the patch tokens, both of shape [images, heads, patches, head width]. For a ViT
# without a class token, one more entry holds the last block's output, of shape [images, patches, width].
PatchKVCache = list[tuple[Tensor, ...]]


class LibraryImageEncoder:
    """Runs the library's forward pass. The batch norm layers of CLIP's ResNet are folded into its convolutions."""

    def __init__(self, visual: nn.Module, device_config: DeviceConfig) -> None:
        self.chunk_size = 4 if device_config.device.type == "cpu" else 64
        if type(visual).__name__ == "ModifiedResNet":
            visual = copy.deepcopy(visual)
            for module in list(visual.modules()):
                for (conv_name, conv), (norm_name, norm) in pairwise(list(module.named_children())):
                    if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                        setattr(module, conv_name, fuse_conv_bn_eval(conv, norm))
                        setattr(module, norm_name, nn.Identity())
            visual.to(memory_format=torch.channels_last)
        self._network = move_module_to_device(visual, device_config)

    def encode(self, pixels: Tensor) -> Tensor:
        output = self._network(pixels.contiguous(memory_format=torch.channels_last))
        return normalize_embeddings(output[0] if isinstance(output, tuple) else output)  # CoCa also returns tokens.


class ViTEncoder:
    def __init__(
        self, tower: VisionTower, device_config: DeviceConfig, block_type: type[TransformerBlock] = TransformerBlock
    ) -> None:
        self._tokens_per_pass, patch_embedding = device_config.tokens_per_pass, tower.patch_embedding
        self._patch_size: int = patch_embedding.kernel_size[0]
        self._patch_weight = move_to_device(patch_embedding.weight, device_config).flatten(1).T
        self._patch_bias = None if patch_embedding.bias is None else move_to_device(patch_embedding.bias, device_config)
        self._positional_embedding = move_to_device(tower.positional_embedding, device_config)
        self._first_norm = LayerNorm(tower.first_norm, device_config) if tower.first_norm else nn.Identity()
        scratch_buffer = ScratchBuffer()
        self._blocks = [block_type(block, device_config, scratch_buffer) for block in tower.blocks]
        self._pool: Callable[[Tensor], Tensor]
        if isinstance(pooling := tower.pooling, ClassToken):
            final_norm = LayerNorm(pooling.final_norm, device_config)
            projection = move_to_device(pooling.projection, device_config)
            self._class_tokens = move_to_device(pooling.embedding, device_config)[None]
            self._pool = lambda class_tokens: final_norm(class_tokens) @ projection
        else:
            self._class_tokens = self._positional_embedding[:0]
            self._pool = move_module_to_device(pooling, device_config)
        self._class_token_count = len(self._class_tokens)
        # Round the chunk size down to a power of two. Usual batch sizes and view counts are then multiples of the chunk
        # size, and need no padding.
        images_per_pass = max(1, self._tokens_per_pass // len(self._positional_embedding))
        self.chunk_size = min(64, 2 ** (images_per_pass.bit_length() - 1))

    def encode(self, pixels: Tensor, kv_cache: PatchKVCache | None = None) -> Tensor:
        """Return embeddings of shape [images, dimension].

        If `kv_cache` is not None, append each block's patch keys and values to it.
        """
        x = self._embed_patches(pixels)
        return self._run_transformer(x, self._blocks[0].project_qkv(x), kv_cache)

    def encode_prompted(self, pixels: Tensor, prompts: Tensor) -> Tensor:
        """Return embeddings of shape [candidates, images, dimension], appending each prompt to each image."""
        image_tokens, prompt_tokens = self._embed_patches(pixels), self._first_norm(prompts)
        # Image and prompt tokens are independent until the first attention, so each is projected once.
        image_qkv, prompt_qkv = (
            self._blocks[0].project_qkv(tokens, allocate=True) for tokens in (image_tokens, prompt_tokens)
        )
        candidates_per_pass = max(
            1, self._tokens_per_pass // (len(pixels) * (image_tokens.shape[1] + prompts.shape[1]))
        )
        embeddings = [
            self._run_transformer(_concatenate_all_pairs(image_tokens, tokens), _concatenate_all_pairs(image_qkv, qkv))
            for tokens, qkv in zip(
                prompt_tokens.split(candidates_per_pass), prompt_qkv.split(candidates_per_pass), strict=True
            )
        ]
        return torch.cat(embeddings).unflatten(0, (len(prompts), -1))

    def encode_read_only(self, kv_cache: PatchKVCache, prompts: Tensor) -> Tensor:
        """Return embeddings of shape [candidates, images, dimension], attending to the patches in `kv_cache`."""
        class_tokens = self._class_tokens + self._positional_embedding[: self._class_token_count]
        tokens = self._first_norm(torch.cat([class_tokens.expand(len(prompts), -1, -1), prompts], dim=1))
        image_count = len(kv_cache[0][0])
        candidates_per_pass = max(1, self._tokens_per_pass // (image_count * max(1, tokens.shape[1])))
        embeddings = []
        for batch in tokens.split(candidates_per_pass):
            x = batch[None]  # The tokens are identical for all images before the first attention layer.
            for block, (keys, values) in zip(self._blocks if tokens.shape[1] else [], kv_cache, strict=False):
                query_count = 1 if block is self._blocks[-1] and self._class_token_count else x.shape[2]
                x = block.compute_output(
                    x[:, :, :query_count], _compute_cached_attention(block, x, keys, values, query_count)
                )
            if self._class_token_count:
                embeddings.append(self._pool(x[:, :, 0]).transpose(0, 1))
            else:
                (patches,), candidates = kv_cache[-1], x.expand(image_count, -1, -1, -1).unbind(1)
                embeddings += [self._pool(torch.cat([patches, candidate], dim=1))[None] for candidate in candidates]
        return torch.cat(list(map(normalize_embeddings, embeddings)))

    def _embed_patches(self, pixels: Tensor) -> Tensor:
        patch_size = self._patch_size
        patches = pixels.unfold(2, patch_size, patch_size).unfold(3, patch_size, patch_size).permute(0, 2, 3, 1, 4, 5)
        x = patches.flatten(3).flatten(1, 2) @ self._patch_weight
        if self._patch_bias is not None:
            x += self._patch_bias
        x = torch.cat([self._class_tokens.expand(len(x), -1, -1), x], dim=1)
        return self._first_norm(x + self._positional_embedding)

    def _run_transformer(self, x: Tensor, first_qkv: Tensor, kv_cache: PatchKVCache | None = None) -> Tensor:
        for block in self._blocks:
            computes_all_tokens = block is not self._blocks[-1] or not self._class_token_count
            if computes_all_tokens or kv_cache is not None:
                qkv = first_qkv if block is self._blocks[0] else block.project_qkv(x)
            if kv_cache is not None:
                _, keys, values = block.split_heads(qkv[:, self._class_token_count :])
                kv_cache.append(tuple(tensor.clone(memory_format=torch.contiguous_format) for tensor in (keys, values)))
            if computes_all_tokens:
                x = block.compute_output(x, block.compute_attention(qkv))
            else:
                x = block.compute_output(x[:, 0], block.compute_first_token_attention(x))
        if kv_cache is not None and not self._class_token_count:
            kv_cache.append((x,))
        return normalize_embeddings(self._pool(x))


def _concatenate_all_pairs(image_tokens: Tensor, prompt_tokens: Tensor) -> Tensor:
    """Return each image's tokens followed by each prompt's tokens, of shape [prompts * images, tokens, width]."""
    return torch.cat(
        [
            image_tokens.expand(len(prompt_tokens), -1, -1, -1),
            prompt_tokens[:, None].expand(-1, len(image_tokens), -1, -1),
        ],
        dim=2,
    ).flatten(0, 1)


def _compute_cached_attention(
    block: TransformerBlock, x: Tensor, keys: Tensor, values: Tensor, query_count: int
) -> Tensor:
    """Attend from each candidate's first `query_count` tokens to the cached patches and to its own tokens.

    `x` has shape [images or 1, candidates, tokens, width]. All candidates share one matrix product with the patches.
    """
    qkv = block.project_qkv(x).unflatten(-1, (3, block.head_count, -1)).permute(3, 0, 4, 1, 2, 5)
    queries, prompt_keys, prompt_values = qkv.expand(-1, len(keys), -1, -1, -1, -1).contiguous()
    queries = queries[:, :, :, :query_count] * queries.shape[-1] ** -0.5
    patch_scores = (queries.flatten(2, 3) @ keys.mT).unflatten(2, (-1, query_count))
    weights = torch.cat([patch_scores, queries @ prompt_keys.mT], dim=-1).softmax(-1)
    patch_weights, prompt_weights = weights.tensor_split([keys.shape[2]], dim=-1)
    attention_output = (patch_weights.flatten(2, 3) @ values).view_as(queries) + prompt_weights @ prompt_values
    return attention_output.permute(0, 2, 3, 1, 4).flatten(3)
