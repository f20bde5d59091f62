"""The text encoders. Each encodes class texts for a population of soft prompts, with or without autograd."""

import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from ...prompts.class_texts import ClassTexts
from ...prompts.text_sources import Sentence
from ..backbones.dual_encoder import DualEncoder
from ..devices import DeviceConfig
from .layers import (
    LayerNorm,
    ScratchBuffer,
    TransformerBlock,
    move_module_to_device,
    move_to_device,
    normalize_embeddings,
)
from .packing import PrefixTree, pack_sentences

# An upper bound on the bytes that autograd saves per token, block and channel. Activations that exceed the available
# memory are recomputed in the backward pass.
SAVED_ACTIVATION_BYTES = 64


class TextEncoder(ABC):
    """Splits sentences into chunks and candidates into passes. A subclass encodes one chunk."""

    _block_count: int

    def __init__(self, model: DualEncoder, device_config: DeviceConfig) -> None:
        self._tokenizer, self._device_config = model.tokenizer, device_config
        self._chunks: WeakKeyDictionary[ClassTexts, tuple[Sequence[Any], Tensor]] = WeakKeyDictionary()

    def encode(self, texts: ClassTexts, prompts: Tensor) -> Tensor:
        """Return L2-normalized embeddings of shape [candidates, classes, dimension].

        `prompts` has shape [candidates, length, width].
        """
        config, sentences_by_class = self._device_config, texts.source.tokenize(self._tokenizer).sentences
        if texts not in self._chunks:
            self._chunks[texts] = self._create_chunks([sentence for group in sentences_by_class for sentence in group])
        chunks, sentence_indices = self._chunks[texts]
        prompts = prompts.to(config.device, config.dtype)
        candidates_per_pass = max(1, config.tokens_per_pass // max(map(len, chunks)))
        sentence_counts = [len(group) for group in sentences_by_class]
        bytes_per_token = SAVED_ACTIVATION_BYTES * self._block_count * prompts.shape[-1]
        max_saved_token_count = config.get_available_bytes() // bytes_per_token if prompts.requires_grad else math.inf
        token_count, batch_embeddings = 0, []
        for batch in prompts.tensor_split(math.ceil(len(prompts) / candidates_per_pass)):
            chunk_embeddings = []
            for chunk in chunks:
                token_count += len(chunk) * len(batch)
                if token_count > max_saved_token_count:
                    chunk_embeddings.append(checkpoint(self._encode_chunk, chunk, batch, use_reentrant=False))
                else:
                    chunk_embeddings.append(self._encode_chunk(chunk, batch))
            embeddings = _gather_rows(torch.cat(chunk_embeddings, dim=1), sentence_indices)
            if max(sentence_counts) > 1:
                class_means = [group.mean(1) for group in embeddings.split(sentence_counts, 1)]
                embeddings = normalize_embeddings(torch.stack(class_means, dim=1))
            batch_embeddings.append(embeddings)
        return torch.cat(batch_embeddings)

    @abstractmethod
    def _create_chunks(self, sentences: Sequence[Sentence]) -> tuple[Sequence[Any], Tensor]:
        """Return the chunks, whose `len` is their token count, and each sentence's index in the chunks' output."""

    @abstractmethod
    def _encode_chunk(self, chunk: Any, prompts: Tensor) -> Tensor:
        """Return L2-normalized embeddings of shape [candidates, sentences, dimension]."""


class LibraryTextEncoder(TextEncoder):
    """Runs the library's forward pass on padded sentences, and inserts the prompts at its embedding layer."""

    def __init__(self, model: DualEncoder, device_config: DeviceConfig) -> None:
        super().__init__(model, device_config)
        self._module = move_module_to_device(model.module, device_config, excluded=model.module.visual)
        embedding_name = next(name for name, module in model.module.named_modules() if module is model.token_embedding)
        self._embedding_layer = self._module.get_submodule(embedding_name)
        layer_lists = set(model.module.modules()) - set(model.module.visual.modules())
        self._block_count = max(
            (len(module) for module in layer_lists if isinstance(module, torch.nn.ModuleList)), default=12
        )
        # A slot holds the id of an ordinary word, because libraries derive masks and pooling positions from the ids.
        self._slot_token = self._tokenizer.encode("a")[0]
        self._hook_lock = threading.Lock()

    def _create_chunks(self, sentences: Sequence[Sentence]) -> tuple[Sequence[Tensor], Tensor]:
        length, padding, device = (
            self._tokenizer.context_length,
            self._tokenizer.padding_token,
            self._device_config.device,
        )
        tokens = torch.tensor(
            [sentence + (padding,) * (length - len(sentence)) for sentence in sentences], device=device
        )
        tokens_per_chunk = max(1, self._device_config.tokens_per_pass // length) * length
        return tokens.flatten().split(tokens_per_chunk), torch.arange(len(sentences), device=device)

    def _encode_chunk(self, chunk: Tensor, prompts: Tensor) -> Tensor:
        def insert_prompts(layer: object, inputs: object, word_vectors: Tensor) -> Tensor:
            return _fill_slots(word_vectors.reshape(len(prompts), len(chunk), -1), chunk, prompts).view_as(word_vectors)

        tokens = chunk.masked_fill(chunk < 0, self._slot_token).repeat(len(prompts))
        with self._hook_lock, self._embedding_layer.register_forward_hook(insert_prompts):
            embeddings = self._module.encode_text(tokens.view(-1, self._tokenizer.context_length))
        return normalize_embeddings(embeddings).unflatten(0, (len(prompts), -1))


class PackedTextEncoder(TextEncoder):
    """A causal encoder that computes each distinct prefix of the sentences once, and no padding."""

    def __init__(self, model: DualEncoder, device_config: DeviceConfig) -> None:
        super().__init__(model, device_config)
        assert model.text_tower
        tower, scratch_buffer = model.text_tower, ScratchBuffer()
        self._token_embedding = move_to_device(model.token_embedding.weight, device_config)
        self._positional_embedding = move_to_device(tower.positional_embedding, device_config)
        self._blocks = [TransformerBlock(block, device_config, scratch_buffer) for block in tower.blocks]
        self._block_count = len(self._blocks)
        self._final_norm = LayerNorm(tower.final_norm, device_config)
        self._projection = move_to_device(tower.projection, device_config)

    def _create_chunks(self, sentences: Sequence[Sentence]) -> tuple[Sequence[PrefixTree], Tensor]:
        packing = pack_sentences(sentences, self._device_config.tokens_per_pass, self._device_config.device)
        return packing.trees, packing.sentence_indices

    def _encode_chunk(self, tree: PrefixTree, prompts: Tensor) -> Tensor:
        candidate_count, _, width = prompts.shape
        x = self._token_embedding[tree.tokens.clamp(min=0)].expand(candidate_count, -1, -1)
        x = _fill_slots(x, tree.tokens, prompts) + self._positional_embedding[tree.positions]
        mask = torch.where(tree.attention_mask, 0.0, -torch.inf).to(x.dtype).repeat(candidate_count, 1, 1, 1)
        for block in self._blocks:
            attention_output = block.compute_attention(
                _gather_rows(block.project_qkv(x), tree.windows).flatten(0, 1), mask
            )
            attention_output, window_indices = attention_output.reshape(candidate_count, -1, width), tree.window_indices
            if block is self._blocks[-1]:  # The embedding uses only the last block's output for the end tokens.
                x, window_indices = _gather_rows(x, tree.end_nodes), window_indices[tree.end_nodes]
            x = block.compute_output(x, _gather_rows(attention_output, window_indices))
        return normalize_embeddings(self._final_norm(x) @ self._projection)


def _fill_slots(word_vectors: Tensor, tokens: Tensor, prompts: Tensor) -> Tensor:
    """Return `word_vectors`, of shape [candidates, tokens, width], with each slot replaced by its prompt vector."""
    if not prompts.shape[1]:
        return word_vectors
    return torch.where(tokens[:, None] < 0, _gather_rows(prompts, (-1 - tokens).clamp(min=0)), word_vectors)


def _gather_rows(rows: Tensor, index: Tensor) -> Tensor:
    """Return `rows[:, index]`, computed with `F.embedding`.

    On a CPU, the backward pass of tensor indexing sums gradients in a nondeterministic order.
    """
    batch_size, row_count, _ = rows.shape
    offsets = torch.arange(0, batch_size * row_count, row_count, device=rows.device).view(-1, *[1] * index.ndim)
    return F.embedding(index + offsets, rows.flatten(0, 1))
