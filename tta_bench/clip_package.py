"""The only module that imports clip-anytorch."""

import sys
from types import ModuleType

import packaging.version

# Stub pkg_resources during the import. clip-anytorch imports `packaging` from pkg_resources, and setuptools no longer
# includes pkg_resources.
_stub_module = ModuleType("pkg_resources")
_stub_module.packaging = packaging  # type: ignore[attr-defined]
sys.modules.setdefault("pkg_resources", _stub_module)
try:
    import clip as clip
finally:
    if sys.modules["pkg_resources"] is _stub_module:
        del sys.modules["pkg_resources"]
