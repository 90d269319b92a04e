"""The ways to run the network, and the choice among them."""

import os

from depth.engines.base import PRECISIONS, Engine
from depth.engines.builder import CPU_ENGINE, ENGINE_NAMES, EngineBuilder, check_engine
from depth.engines.self_check import Agreement

__all__ = ["CPU_ENGINE", "ENGINE_NAMES", "PRECISIONS", "Agreement", "Engine", "EngineBuilder", "check_engine"]

# Unless this is set before it loads, ONNX Runtime reports its use to Microsoft.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
