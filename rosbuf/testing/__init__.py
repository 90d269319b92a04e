"""Tools for testing code that uses rosbuf, with or without a GPU."""

from rosbuf.testing.backend_check import check_backend
from rosbuf.testing.latch import Latch
from rosbuf.testing.simulated_driver import SimulatedDriver, simulate_cuda

__all__ = ["Latch", "SimulatedDriver", "check_backend", "simulate_cuda"]
