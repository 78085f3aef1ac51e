"""Micro-expression recognition, evaluated without leaks. docs/api.md describes every public name.

`__init__.pyi` lists the names. Each is imported when it is first used, so that `mer --help` starts at once.
"""

from pathlib import Path

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

# The lab stores no result under code that was edited after this moment.
_SOURCES = {file: file.read_bytes() for file in Path(__file__).parent.rglob("[!_]*.py")}
