"""Our source as syntax trees, so that a check sees even the modules that need a GPU to import."""

import ast
import importlib
from pathlib import Path


def syntax_of(*packages):
    """Each node with its file, which is named like `rosbuf/node.py` wherever the package is installed."""
    for package in packages:
        folder = Path(importlib.import_module(package).__file__).parent
        for path in sorted(folder.rglob("*.py")):
            name = path.relative_to(folder.parent).as_posix()
            yield from ((name, node) for node in ast.walk(ast.parse(path.read_bytes())))


def text_of(node):
    """A string literal's value, and "" for anything else."""
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""
