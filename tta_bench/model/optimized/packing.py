"""Packing sentences so that the text encoder computes each distinct prefix once, without padding.

The encoder is causal: a token's state depends only on the preceding tokens. The sentences therefore form a prefix
tree, and the linear layers process one row per node. Attention regroups the nodes into short windows of a few whole
sentences each, with a mask that lets a node attend only to itself and its ancestors.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ...prompts.text_sources import Sentence

# Longer windows repeat the shared prefix less often, but the cost of attention is quadratic in their length.
WINDOW_LENGTH = 48


@dataclass(frozen=True)
class PrefixTree:
    tokens: Tensor  # Shape [nodes]
    positions: Tensor  # Shape [nodes]
    windows: Tensor  # Shape [windows, length]: the node at each index of each window
    attention_mask: Tensor  # Shape [windows, 1, length, length]: True where attention is allowed
    window_indices: Tensor  # Shape [nodes]: an index of each node in the flattened `windows`
    end_nodes: Tensor  # Shape [sentences]: the node of each sentence's end token

    def __len__(self) -> int:
        return len(self.tokens)


@dataclass(frozen=True)
class Packing:
    trees: list[PrefixTree]
    sentence_indices: Tensor
    """The index of each input sentence among the sentences of all trees."""


def pack_sentences(sentences: Sequence[Sentence], max_node_count: int, device: torch.device) -> Packing:
    unique_sentences = sorted(set(sentences))
    index_by_sentence = {sentence: index for index, sentence in enumerate(unique_sentences)}
    trees = [_build_tree(group, device) for group in _split_sentences(unique_sentences, max_node_count)]
    return Packing(trees, torch.tensor([index_by_sentence[sentence] for sentence in sentences], device=device))


def _list_prefixes(sentence: Sentence) -> list[Sentence]:
    return [sentence[:length] for length in range(1, len(sentence) + 1)]


def _split_sentences(sentences: Sequence[Sentence], max_node_count: int) -> Iterator[list[Sentence]]:
    """Split sorted `sentences` into groups that have at most `max_node_count` tree nodes, or only one sentence."""
    group: list[Sentence] = []
    nodes: set[Sentence] = set()
    for sentence in sentences:
        prefixes = set(_list_prefixes(sentence))
        if group and len(nodes) + len(prefixes - nodes) > max_node_count:
            yield group
            group, nodes = [], set()
        group.append(sentence)
        nodes |= prefixes
    yield group


def _index_prefixes(sentences: Sequence[Sentence]) -> dict[Sentence, int]:
    prefixes = dict.fromkeys(prefix for sentence in sentences for prefix in _list_prefixes(sentence))
    return {prefix: index for index, prefix in enumerate(prefixes)}


def _build_tree(sentences: Sequence[Sentence], device: torch.device) -> PrefixTree:
    node_by_prefix = _index_prefixes(sentences)
    groups = _split_sentences(sentences, max(WINDOW_LENGTH, *map(len, sentences)))
    window_prefixes = [_index_prefixes(group) for group in groups]
    window_length = max(map(len, window_prefixes))
    windows = np.zeros((len(window_prefixes), window_length), dtype=np.int64)
    # Let each padding position attend to itself, because the softmax of a fully masked row is NaN.
    attention_mask = np.tile(np.eye(window_length, dtype=bool), (len(window_prefixes), 1, 1))
    window_indices = np.zeros(len(node_by_prefix), dtype=np.int64)
    for window_index, index_by_prefix in enumerate(window_prefixes):
        for prefix, index in index_by_prefix.items():
            windows[window_index, index] = node_by_prefix[prefix]
            window_indices[node_by_prefix[prefix]] = window_index * window_length + index
            if len(prefix) > 1:
                attention_mask[window_index, index] |= attention_mask[window_index, index_by_prefix[prefix[:-1]]]
    return PrefixTree(
        tokens=torch.tensor([prefix[-1] for prefix in node_by_prefix], device=device),
        positions=torch.tensor([len(prefix) - 1 for prefix in node_by_prefix], device=device),
        windows=torch.tensor(windows, device=device),
        attention_mask=torch.tensor(attention_mask[:, None], device=device),
        window_indices=torch.tensor(window_indices, device=device),
        end_nodes=torch.tensor([node_by_prefix[sentence] for sentence in sentences], device=device),
    )
