"""Importing optional dependencies."""

import importlib
from types import ModuleType

from rosbuf.errors import MissingExtraError


def require(module_name: str, extra_name: str) -> ModuleType:
    """Import an optional dependency, or say how to install the extra that brings it."""
    try:
        return importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        raise MissingExtraError(module_name, extra_name) from error
