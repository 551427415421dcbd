"""Importing this lets `autodidact_spaces` and the other modules of the Gymnasium bridge be imported. Their source is in the
library, which starts its workers with it too."""

import linecache
import sys
import types

from . import _native

for name, source in _native.bridge_modules():
    # A worker has them already.
    if name not in sys.modules:
        module = types.ModuleType(name)
        linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
        exec(compile(source, name, "exec"), vars(module))  # noqa: S102 (it is ours)
        sys.modules[name] = module
