"""The nearest-neighbour graph of StatA's Laplacian term."""

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag


class KNNGraph:
    """The symmetric affinity matrix W + Wᵀ, where row i of W holds `weights[i]` in the columns `neighbours[i]`.

    Products use `embedding_bag`, which unlike sparse tensors is deterministic and available on every device.
    """

    def __init__(self, neighbours: Tensor, weights: Tensor) -> None:
        self.neighbours, self.weights = neighbours, weights
        node_count, link_count = neighbours.shape
        targets = neighbours.flatten()
        target_order = targets.argsort(stable=True)
        in_degrees = targets.bincount(minlength=node_count)
        self.incoming_starts = in_degrees.cumsum(0) - in_degrees
        self.incoming_sources = torch.arange(node_count, device=targets.device).repeat_interleave(link_count)[
            target_order
        ]
        self.incoming_weights = weights.flatten()[target_order]

    def __matmul__(self, node_values: Tensor) -> Tensor:
        outgoing_sums = embedding_bag(self.neighbours, node_values, mode="sum", per_sample_weights=self.weights)
        incoming_sums = embedding_bag(
            self.incoming_sources,
            node_values,
            self.incoming_starts,
            mode="sum",
            per_sample_weights=self.incoming_weights,
        )
        return outgoing_sums.add_(incoming_sums)
