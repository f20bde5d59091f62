"""Compare test-time adaptation methods for vision-language models, add your own, and make leaderboards."""

import lazy_loader

__version__ = "0.4.0"

# The names in __init__.pyi are imported on first access, so that `--help`, `list` and `leaderboard` do not load torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
