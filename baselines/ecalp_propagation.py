"""ECALP's label propagation. A label is a node's score for one class, and a step adds one image to the graph.

Each step computes all labels of the new image's copy node, and the largest label of every image. With pruning, labels
are computed only for the (node, class) pairs that `find_candidate_classes` returns, and for the pairs that they depend
on. Sums are computed in fp64 and rounded to fp32, so that pruning and batching do not change the result.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.sparse import csr_array

from .ecalp_bounds import LABEL_ATTENUATION, find_candidate_classes
from .ecalp_graph import BatchGraph, Floats, Indices, TimeVaryingMatrix

MIN_PRUNED_CLASS_COUNT = 32
MIN_PRUNED_LABEL_COUNT = 2_000_000
"""The minimum of steps × nodes × classes for pruning. Below either minimum, dense propagation is faster."""
MAX_PRUNED_ENTRIES_PER_LABEL = 2
"""The maximum number of sparse entries per (node, class) pair. More would use more memory than dense labels."""
CHUNK_PAIR_COUNT = 2**22

MaximaFunction = Callable[[int, Floats, Indices], tuple[Floats, Indices]]
"""Maps a step and the carried values and classes to each image's largest label and its class."""


def propagate_labels(
    graph: BatchGraph, carried_values: Floats, carried_classes: Indices, hop_count: int
) -> tuple[Floats, Floats, Indices]:
    """Return each step's labels for its copy node, and the values and classes that are carried to the next batch."""
    padding = (0, graph.node_count - len(carried_values))
    carried_values, carried_classes = np.pad(carried_values, padding), np.pad(carried_classes, padding)
    compute_maxima = _plan_pruning(graph, carried_values, carried_classes, hop_count)
    compute_maxima = compute_maxima or partial(_compute_dense_maxima, graph, hop_count)
    labels = np.empty((graph.step_count, graph.class_count), np.float32)
    for step in range(graph.step_count):
        labels[step] = _compute_copy_labels(graph, hop_count, step, carried_values, carried_classes)
        maxima, carried_classes[: graph.image_count] = compute_maxima(step, carried_values, carried_classes)
        carried_values[: graph.image_count] = LABEL_ATTENUATION * maxima
    return labels, carried_values[: graph.image_count], carried_classes[: graph.image_count]


def _compute_copy_labels(
    graph: BatchGraph, hop_count: int, step: int, carried_values: Floats, classes: Indices
) -> Floats:
    """Return the labels of the copy node of `step`, one per class.

    The graph is symmetric, so propagating a single vector from the copy node gives every node's influence on it.
    """
    adjacency, scales = graph.adjacency.get_matrix(step), graph.node_scales[step]
    influence, text_influence = np.zeros((2, graph.node_count))
    influence[graph.image_count + step] = 1
    for _ in range(hop_count):
        influence *= scales
        text_influence += influence
        influence = scales * (adjacency @ influence)
    text_part: Floats = (text_influence @ graph.texts) * graph.class_scales[step]
    return text_part + np.bincount(classes, influence * carried_values, graph.class_count)


def _compute_dense_maxima(
    graph: BatchGraph, hop_count: int, step: int, carried_values: Floats, classes: Indices
) -> tuple[Floats, Indices]:
    adjacency, scales, texts = graph.adjacency.get_matrix(step), graph.node_scales[step, :, None], graph.texts.tocoo()
    text_part = texts.data * graph.class_scales[step, texts.col]
    labels = np.zeros(texts.shape)
    labels[np.arange(graph.node_count), classes] = carried_values
    for _ in range(hop_count):
        labels *= scales
        labels = adjacency @ labels
        labels[texts.row, texts.col] += text_part
        labels *= scales
    rounded_labels = labels[: graph.image_count].astype(np.float32)
    return rounded_labels.max(1), rounded_labels.argmax(1)


@dataclass(frozen=True)
class _Hop:
    """One propagation hop, from input to output (node, class) pairs. `nodes` holds the output pairs' nodes."""

    nodes: Indices
    adjacency: TimeVaryingMatrix
    text_positions: Indices
    text_classes: Indices
    text_weights: Floats


@dataclass(frozen=True)
class _ClassChunk:
    """The (node, class) pairs of a range of classes, whose labels propagate independently of other classes."""

    input_nodes: Indices
    input_classes: Indices
    hops: list[_Hop]

    def compute_labels(self, graph: BatchGraph, step: int, carried_values: Floats, classes: Indices) -> Floats:
        labels = np.where(classes[self.input_nodes] == self.input_classes, carried_values[self.input_nodes], 0)
        scales = graph.node_scales[step].take(self.input_nodes)
        for hop in self.hops:
            labels = hop.adjacency.get_matrix(step) @ (labels * scales)
            labels[hop.text_positions] += hop.text_weights * graph.class_scales[step].take(hop.text_classes)
            labels *= (scales := graph.node_scales[step].take(hop.nodes))
        return labels


def _plan_pruning(graph: BatchGraph, carried_values: Floats, classes: Indices, hop_count: int) -> MaximaFunction | None:
    """Return a function that computes each image's largest label with pruning, or None if pruning costs more."""
    label_count = graph.node_count * graph.class_count
    if graph.class_count < MIN_PRUNED_CLASS_COUNT or graph.step_count * label_count < MIN_PRUNED_LABEL_COUNT:
        return None
    entry_budget = MAX_PRUNED_ENTRIES_PER_LABEL * label_count
    max_candidate_count = entry_budget * graph.node_count // len(graph.entry_rows)
    if (candidates := find_candidate_classes(graph, carried_values, classes, hop_count, max_candidate_count)) is None:
        return None
    # `supports[hop]` masks the (node, class) pairs that can be non-zero after `hop` hops, for the first half of the
    # hops. In the later hops, `_build_chunk` keeps only the pairs that the outputs depend on.
    supports, pattern = [candidates], graph.create_matrix(np.ones(len(graph.entry_rows), bool))
    for _ in range(hop_count // 2):
        supports.append(pattern @ supports[-1] + (graph.texts > 0))
    texts, *supports = (matrix.T.tocsr() for matrix in (graph.texts, *supports))
    chunks, chunk_size = [], max(1, CHUNK_PAIR_COUNT // graph.node_count)
    for start in range(0, graph.class_count, chunk_size):
        rows = slice(start, start + chunk_size)
        chunks.append(_build_chunk(graph, start, texts[rows], [support[rows] for support in supports], hop_count))
        if (entry_budget := entry_budget - sum(hop.adjacency.matrix.nnz for hop in chunks[-1].hops)) < 0:
            return None
    output_classes, output_nodes = np.divmod(_get_pair_keys(supports[0]), graph.node_count)
    order = output_nodes.argsort(stable=True)
    output_classes, output_nodes = output_classes[order], output_nodes[order]
    starts = output_nodes.searchsorted(np.arange(graph.image_count))

    def compute_maxima(step: int, carried_values: Floats, classes: Indices) -> tuple[Floats, Indices]:
        chunk_labels = [chunk.compute_labels(graph, step, carried_values, classes) for chunk in chunks]
        labels = np.concatenate(chunk_labels, dtype=np.float32)[order]
        maxima = np.maximum.reduceat(labels, starts)
        best_classes = np.where(labels == maxima[output_nodes], output_classes, graph.class_count)
        return maxima, np.minimum.reduceat(best_classes, starts)

    return compute_maxima


def _build_chunk(
    graph: BatchGraph, first_class: int, texts: csr_array, supports: list[csr_array], hop_count: int
) -> _ClassChunk:
    """Build a chunk by collecting the (node, class) pairs that each hop reads, from the last hop to the first.

    `texts` and the matrices in `supports` have shape [classes, nodes].
    """
    entry_indices = graph.create_matrix(np.arange(len(graph.entry_rows), dtype=np.int32))
    keys, text_weights, hops = _get_pair_keys(supports[0]), texts.toarray().ravel(), []
    pair_indices = np.empty(len(text_weights), np.int32)
    for hop in reversed(range(hop_count)):
        classes, nodes = np.divmod(keys, graph.node_count)
        rows = entry_indices[nodes]
        entries, row_starts = rows.data, rows.indptr
        source_keys = (keys - nodes).astype(np.int32).repeat(np.diff(row_starts)) + rows.indices
        if hop < len(supports):
            supported_indices = np.flatnonzero(supports[hop].toarray().take(source_keys))
            entries, source_keys, row_starts = (
                entries[supported_indices],
                source_keys[supported_indices],
                supported_indices.searchsorted(row_starts),
            )
        text_positions = np.flatnonzero(pair_text_weights := text_weights[keys])
        is_needed = np.zeros(len(text_weights), bool)
        is_needed[source_keys] = True
        keys = np.flatnonzero(is_needed)
        pair_indices[keys] = np.arange(len(keys))
        matrix = csr_array(
            (graph.entry_weights.take(entries), pair_indices.take(source_keys), row_starts.astype(np.int32)),
            shape=(len(nodes), len(keys)),
        )
        adjacency = TimeVaryingMatrix(matrix, graph.entry_transient_indices.take(entries), graph.transient_weights)
        text_classes = first_class + classes[text_positions]
        hops.append(_Hop(nodes, adjacency, text_positions, text_classes, pair_text_weights[text_positions]))
    classes, nodes = np.divmod(keys, graph.node_count)
    return _ClassChunk(nodes, first_class + classes, hops[::-1])


def _get_pair_keys(mask: csr_array) -> Indices:
    """Return the flat index of each entry of `mask`."""
    keys: Indices = np.arange(mask.shape[0]).repeat(np.diff(mask.indptr)) * mask.shape[1] + mask.indices
    return keys
