"""The stored format of results. This package must not import torch."""
