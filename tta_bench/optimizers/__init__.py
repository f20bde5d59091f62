"""Derivative-free optimizers behind one ask/tell interface."""

from tta_bench.optimizers.base import Optimizer

__all__ = ["Optimizer"]
