"""Bounds on ECALP's labels (class scores), used to exclude the classes that cannot be an image's argmax.

The bounds hold at every step of a batch, where a step adds one image. All edge weights are non-negative, so propagating
with each weight's minimum or maximum over the batch gives a lower or an upper bound.

A label is the sum of two parts. The text part is propagated from the class texts, and is sparse. The carried part is
propagated from each image's largest label at the previous step, and is bounded per node.
"""

import numpy as np
from scipy.sparse import csr_array, diags_array, eye_array

from .ecalp_graph import BatchGraph, Floats, Indices

LABEL_ATTENUATION = 1 / 5
# A safety margin on the bounds. It exceeds the rounding error, including the conversion of the labels to fp32.
RELATIVE_MARGIN = 1e-5
FIXED_POINT_OVERSHOOT = 1.01
REFINEMENT_COUNT = 2
UNCONSTRAINED_REFINEMENT_COUNT = 4


def find_candidate_classes(
    graph: BatchGraph, carried_values: Floats, carried_classes: Indices, hop_count: int, max_candidate_count: int
) -> csr_array | None:
    """Return a mask of shape [nodes, classes] that includes each image's carried class, before and after every step.

    Return None if the mask would have more than `max_candidate_count` entries.
    """
    max_adjacency, max_labels = _propagate_texts(graph, hop_count, is_upper_bound=True)
    thresholds = (1 - RELATIVE_MARGIN) * _get_row_maxima(_propagate_texts(graph, hop_count, is_upper_bound=False)[1])
    thresholds[graph.image_count :] = np.inf  # A copy node has no carried value.
    max_carried_values, max_carried_part = _bound_carried_values(
        graph, max_adjacency, max_labels, carried_values, hop_count
    )
    shape = max_labels.shape
    initial_labels = csr_array(
        (carried_values.astype(np.float64), (np.arange(graph.node_count), carried_classes)), shape=shape
    )
    for refinement in range(REFINEMENT_COUNT + 1):
        # An unconstrained node's argmax can be any class, even one whose text is more than `hop_count` hops away.
        is_unconstrained = max_carried_part >= thresholds
        row_thresholds = np.where(is_unconstrained, np.inf, thresholds - max_carried_part)
        candidate_max_labels = _filter_rows(max_labels, row_thresholds)
        bounds = candidate_max_labels + diags_array(max_carried_part) @ (candidate_max_labels > 0)
        bounds = (LABEL_ATTENUATION * (1 + RELATIVE_MARGIN) * bounds).maximum(initial_labels)
        if refinement < REFINEMENT_COUNT:
            # Tighten the bound: for each class, sum only over the neighbours for which that class is a candidate.
            first_hop_part = _get_row_maxima(max_adjacency @ bounds) + max_adjacency @ (
                max_carried_values * is_unconstrained
            )
            max_carried_part = np.minimum(max_carried_part, _apply_power(max_adjacency, first_hop_part, hop_count - 1))
    if bounds.nnz + int(is_unconstrained.sum()) * graph.class_count > max_candidate_count:
        return None
    # The few unconstrained nodes get a bound for each class, from their rows of `max_adjacency` ** `hop_count`.
    nodes = np.flatnonzero(is_unconstrained)
    influence = selector = eye_array(graph.node_count, format="csr")[nodes]
    for _ in range(hop_count):
        influence = influence @ max_adjacency
    fixed_part, mutual_influence = (max_labels[nodes] + influence @ bounds).toarray(), influence[:, nodes]
    node_bounds = max_carried_values[nodes, None].repeat(graph.class_count, axis=1)
    for _ in range(UNCONSTRAINED_REFINEMENT_COUNT):
        labels = fixed_part + mutual_influence @ node_bounds
        is_candidate = labels >= thresholds[nodes, None]
        node_bounds = LABEL_ATTENUATION * (1 + RELATIVE_MARGIN) * labels * is_candidate
    return (bounds + selector.T @ csr_array(is_candidate)) > 0


def _propagate_texts(graph: BatchGraph, hop_count: int, is_upper_bound: bool) -> tuple[csr_array, csr_array]:
    """Return upper or lower bounds on the normalised adjacency matrix and on the text part of the labels.

    The bounds in a row hold for the steps at which that row's node exists.
    """
    weights = graph.entry_weights.copy()
    if is_upper_bound:
        node_scales, class_scales = graph.node_scales.max(0), graph.class_scales.max(0)
    else:
        node_scales = graph.node_scales.min(0, where=graph.node_presence, initial=np.inf)
        # A class's scale is 0 only while none of its edges exists.
        class_scales = graph.class_scales.min(0, where=graph.class_scales > 0, initial=graph.class_scales.max())
        positions = graph.adjacency.transient_positions
        transient_weights = graph.transient_weights[:, graph.entry_transient_indices[positions]]
        row_presence = graph.node_presence[:, graph.entry_rows[positions]]
        weights[positions] = transient_weights.min(0, where=row_presence, initial=np.inf)
    adjacency = graph.create_matrix(weights * node_scales[graph.entry_rows] * node_scales[graph.entry_columns])
    labels = text_part = csr_array(diags_array(node_scales) @ graph.texts @ diags_array(class_scales))
    for _ in range(hop_count - 1):
        labels = adjacency @ labels + text_part
    return adjacency, labels


def _bound_carried_values(
    graph: BatchGraph, max_adjacency: csr_array, max_labels: csr_array, carried_values: Floats, hop_count: int
) -> tuple[Floats, Floats]:
    """Return, for each node, an upper bound on its carried value and on the carried part of any of its labels."""
    max_text_part, max_carried_values = _get_row_maxima(max_labels), carried_values.astype(np.float64)
    # Iteration n gives a bound for the first n steps. A fixed point is a bound for all steps.
    for _ in range(graph.step_count):
        carried_part = _apply_power(max_adjacency, max_carried_values, hop_count)
        next_max_values = LABEL_ATTENUATION * (1 + RELATIVE_MARGIN) * (max_text_part + carried_part)
        next_max_values[graph.image_count :] = 0
        if (next_max_values <= max_carried_values).all():
            break
        max_carried_values = np.maximum(max_carried_values, FIXED_POINT_OVERSHOOT * next_max_values)
    return max_carried_values, carried_part


def _apply_power(matrix: csr_array, vector: Floats, exponent: int) -> Floats:
    for _ in range(exponent):
        vector = matrix @ vector
    return vector


def _get_row_maxima(matrix: csr_array) -> Floats:
    """Return each row's maximum, for non-negative entries. Unlike `matrix.max(1)`, this does not sort the indices."""
    maxima = np.maximum.reduceat(np.append(matrix.data, 0), matrix.indptr[:-1])
    return np.where(np.diff(matrix.indptr) > 0, maxima, 0)


def _filter_rows(matrix: csr_array, thresholds: Floats) -> csr_array:
    """Return the entries of `matrix` that are at least their row's value in `thresholds`."""
    positions = np.flatnonzero(matrix.data >= thresholds.repeat(np.diff(matrix.indptr)))
    row_starts = positions.searchsorted(matrix.indptr)
    return csr_array((matrix.data[positions], matrix.indices[positions], row_starts), shape=matrix.shape)
