"""One file for each recipe. Every file here is imported, which makes its recipe known by name."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
