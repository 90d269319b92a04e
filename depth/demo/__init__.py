"""A demo whose answer is known: rendered scenes, a small model that knows them, and its error in metres."""

from depth.demo.report import DemoReport
from depth.demo.run import run_demo

__all__ = ["DemoReport", "run_demo"]
