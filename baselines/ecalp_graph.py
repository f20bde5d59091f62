"""ECALP's graph at each step of one batch, in fp64 on the CPU. Each step adds one image."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

ROOT_DEGREE_OFFSET = 1e-6

Floats = NDArray[np.floating[Any]]
Indices = NDArray[np.integer[Any]]


@dataclass(frozen=True)
class Edges:
    """Directed edges between images. The edges at `transient_indices` are absent at one or more steps."""

    sources: Indices
    targets: Indices
    weights: Floats
    transient_indices: Indices
    transient_presence: NDArray[np.bool_]
    """Whether each transient edge exists at each step, of shape [steps, transient edges]."""


class NeighborLists:
    """Each image's nearest images, with a record of the steps at which each edge exists.

    The released code predicts from a second copy of each image, which is in the graph for one step. The copy of step
    `step` is node `image_count + step`, where `image_count` includes the whole batch.
    """

    def __init__(self, neighbors: Indices, similarities: Floats, step_count: int) -> None:
        padding = ((0, step_count), (0, 0))
        self.neighbors, self.similarities = np.pad(neighbors, padding), np.pad(similarities, padding)
        self._min_similarities = self.similarities.min(1)
        self._edge_indices = np.arange(self.neighbors.size).reshape(self.neighbors.shape)
        self._step_count, self._edge_count = step_count, 0
        self._edge_groups: list[list[NDArray[Any]]] = []
        self._removals: list[tuple[Indices, slice]] = []
        self._add_edges(np.arange(len(neighbors))[:, None], neighbors, similarities, slice(0, step_count))

    def add_image(
        self, step: int, similarities: Floats, nearest_indices: Indices, nearest_similarities: Floats
    ) -> None:
        """Add an image and its copy node. `similarities` has one value per earlier image, then the self-similarity."""
        node, copy_node = len(similarities) - 1, len(self.neighbors) + step
        remaining_steps, this_step = slice(step, self._step_count), slice(step, step + 1)
        rows, slots = self._remove_weakest_edges(similarities[:-1], remaining_steps)
        self.neighbors[rows, slots], self.similarities[rows, slots] = node, similarities[rows]
        self._edge_indices[rows, slots] = self._add_edges(rows, node, similarities[rows], remaining_steps)
        self.neighbors[node], self.similarities[node] = nearest_indices, nearest_similarities
        self._edge_indices[node] = self._add_edges(node, nearest_indices, nearest_similarities, remaining_steps)
        changed_rows = np.append(rows, node)
        self._min_similarities[changed_rows] = self.similarities[changed_rows].min(1)

        rows, slots = self._remove_weakest_edges(similarities, this_step)
        self._add_edges(rows, copy_node, similarities[rows], this_step)
        copy_neighbors, copy_similarities = self.neighbors[node].copy(), self.similarities[node].copy()
        copy_neighbors[slots[rows == node]], copy_similarities[slots[rows == node]] = copy_node, similarities[node]
        self._add_edges(copy_node, copy_neighbors, copy_similarities, this_step)

    def get_edges(self, power: float) -> Edges:
        sources, targets, similarities, starts, stops = map(np.concatenate, zip(*self._edge_groups, strict=True))
        is_transient = stops - starts < self._step_count
        for edge_indices, _ in self._removals:
            is_transient[edge_indices] = True
        transient_indices, steps = np.flatnonzero(is_transient), np.arange(self._step_count)[:, None]
        presence = (starts[transient_indices] <= steps) & (steps < stops[transient_indices])
        for edge_indices, absent_steps in self._removals:
            presence[absent_steps, transient_indices.searchsorted(edge_indices)] = False
        weights = np.abs(np.nan_to_num(similarities, neginf=0), dtype=np.float64) ** power
        return Edges(sources, targets, weights, transient_indices, presence)

    def _remove_weakest_edges(self, similarities: Floats, steps: slice) -> tuple[Indices, Indices]:
        """Remove each row's weakest edge during `steps`, if the row's value in `similarities` is higher.

        Return the rows and slots of the removed edges.
        """
        rows = np.flatnonzero(similarities > self._min_similarities[: len(similarities)])
        slots = self.similarities[rows].argmin(1)
        self._removals.append((self._edge_indices[rows, slots], steps))
        return rows, slots

    def _add_edges(self, sources: Indices | int, targets: Indices | int, similarities: Floats, steps: slice) -> Indices:
        columns = np.broadcast_arrays(sources, targets, similarities, steps.start, steps.stop)
        self._edge_groups.append([column.flatten() for column in columns])
        self._edge_count += similarities.size
        return np.arange(self._edge_count - similarities.size, self._edge_count)


class TimeVaryingMatrix:
    """A sparse matrix whose entries at `transient_positions` in `matrix.data` change from step to step."""

    def __init__(self, matrix: csr_array, transient_indices: Indices, transient_weights: Floats) -> None:
        """Wrap `matrix`. `transient_weights` has shape [steps, transient edges].

        `transient_indices` gives each matrix entry's column in `transient_weights`, or -1 for a constant entry.
        """
        self.matrix, self._transient_weights = matrix, transient_weights
        self.transient_positions = np.flatnonzero(transient_indices >= 0)
        self._weight_columns = transient_indices[self.transient_positions]

    def get_matrix(self, step: int) -> csr_array:
        """Set the transient entries to their weights at `step`, in place, and return the matrix."""
        self.matrix.data[self.transient_positions] = self._transient_weights[step].take(self._weight_columns)
        return self.matrix


class BatchGraph:
    """The symmetric graph W + Wᵀ of the images and their copies, their edges to the texts, and the normalisation."""

    def __init__(self, edges: Edges, linked_texts: Indices, text_weights: Floats, class_count: int) -> None:
        self.step_count, self.image_count = len(edges.transient_presence), len(linked_texts)
        self.node_count, self.class_count = self.image_count + self.step_count, class_count
        self._build_adjacency(edges)
        image_indices = np.r_[: self.image_count, self.image_count - self.step_count : self.image_count]
        text_rows = np.arange(self.node_count).repeat(linked_texts.shape[1])
        self.texts = csr_array(
            (text_weights[image_indices].astype(np.float64).ravel(), (text_rows, linked_texts[image_indices].ravel())),
            shape=(self.node_count, class_count),
        )
        self.node_presence = np.ones((self.step_count, self.node_count), bool)
        self.node_presence[:, -2 * self.step_count :] = np.hstack([np.tri(self.step_count), np.eye(self.step_count)])
        ones, text_degrees = np.ones(self.node_count), self.texts.sum(1)
        degrees = np.stack([self.adjacency.get_matrix(step) @ ones for step in range(self.step_count)]) + text_degrees
        class_degrees = np.stack([presence @ self.texts for presence in self.node_presence])
        # Of shape [steps, nodes] and [steps, classes]. The scale is 0 for an absent node or a class with no edge.
        self.node_scales = self.node_presence / (np.sqrt(degrees) + ROOT_DEGREE_OFFSET)
        self.class_scales = (class_degrees > 0) / (np.sqrt(class_degrees) + ROOT_DEGREE_OFFSET)

    def _build_adjacency(self, edges: Edges) -> None:
        """Build `adjacency`. Each transient edge has its own entries, so a (row, column) pair may repeat."""
        shape, edge_indices = (self.node_count, self.node_count), edges.transient_indices
        sources, targets, weights = (np.delete(x, edge_indices) for x in (edges.sources, edges.targets, edges.weights))
        directed_matrix = csr_array((weights, (sources, targets)), shape=shape)
        static_matrix = (directed_matrix + directed_matrix.T).tocoo()
        rows = np.concatenate([static_matrix.row, edges.sources[edge_indices], edges.targets[edge_indices]])
        columns = np.concatenate([static_matrix.col, edges.targets[edge_indices], edges.sources[edge_indices]])
        order = rows.argsort(stable=True)
        self.entry_rows, self.entry_columns = rows[order], columns[order].astype(np.int32)
        self.entry_weights = np.concatenate([static_matrix.data, np.tile(edges.weights[edge_indices], 2)])[order]
        transient_indices = np.concatenate([np.full(static_matrix.nnz, -1), np.tile(np.arange(len(edge_indices)), 2)])
        self.entry_transient_indices = transient_indices[order]
        self.transient_weights = edges.transient_presence * edges.weights[edge_indices]
        self._row_starts = self.entry_rows.searchsorted(np.arange(self.node_count + 1)).astype(np.int32)
        self.adjacency = TimeVaryingMatrix(
            self.create_matrix(self.entry_weights.copy()), self.entry_transient_indices, self.transient_weights
        )

    def create_matrix(self, entry_values: NDArray[Any]) -> csr_array:
        """Return a matrix with an entry for each edge that exists at any step."""
        return csr_array((entry_values, self.entry_columns, self._row_starts), shape=(self.node_count,) * 2)
