"""Counting a process's copies between host and GPU, for tests."""

import contextlib
import functools
import importlib.util
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from rosbuf._support.trial import try_in_child
from rosbuf.backends import registry
from rosbuf.backends.cuda.real_driver import RealDriver, cuda_extra
from rosbuf.errors import BackendError, MissingExtraError
from rosbuf.testing import _cupti

_MOST_SIZES_NAMED = 6


class Transfer(NamedTuple):
    """One copy between host and GPU."""

    direction: str
    """Either "upload" (host to GPU) or "download"."""
    size: int
    """In bytes."""


@functools.cache
def check_cupti() -> None:
    """Raise unless CUPTI sees copies here. A child tries, because CUPTI can crash where it lacks access."""
    if importlib.util.find_spec("cupti") is None:
        try:
            cuda_extra()
        except BackendError as error:  # installing would not help
            raise BackendError(f"counting copies needs a GPU, and {error}") from None
        raise MissingExtraError("cupti", "cupti")
    worked, words = try_in_child(f"import runpy; runpy.run_path({_cupti.__file__!a}, run_name='__main__')")
    if not worked:
        raise BackendError(
            f"CUPTI cannot count copies here: {words.rstrip('.')}. It needs an NVIDIA GPU, a cupti-python "
            "that suits the driver and, on a Jetson, permission to profile"
        )


@contextlib.contextmanager
def record_transfers() -> Iterator[list[Transfer]]:
    """Gives a list that, once the block has ended, holds the copies that any thread made during it.

    Entering and leaving wait for the GPU. Without a GPU or the `cupti` extra it raises a RosbufError.
    """
    _refuse_simulation()
    check_cupti()
    transfers: list[Transfer] = []
    with _cupti.recording(BackendError) as copies:
        yield transfers
    transfers += (Transfer(copy.direction, copy.size) for copy in copies)


@contextlib.contextmanager
def assert_no_host_transfers(min_bytes: int = 1024) -> Iterator[None]:
    """Raises AssertionError if the block copies `min_bytes` or more at once between host and GPU.

    Where copies cannot be counted it raises a RosbufError, as `record_transfers` does.
    """
    with record_transfers() as transfers:
        yield
    if large := [each for each in transfers if each.size >= min_bytes]:
        raise AssertionError(
            f"expected no host transfer of {min_bytes:,} bytes or more, saw {summary(large)}"
        )


def summary(transfers: Iterable[Transfer]) -> str:
    """Such as "3 x upload of 921,600 bytes", with what moved most first."""
    kinds = sorted(Counter(transfers).items(), key=lambda item: -item[0].size * item[1])
    named, others = kinds[:_MOST_SIZES_NAMED], kinds[_MOST_SIZES_NAMED:]
    text = ", ".join(f"{count} x {each.direction} of {each.size:,} bytes" for each, count in named)
    return text + (f" and {len(others)} other sizes" if others else "")


def _refuse_simulation() -> None:
    driver = getattr(registry.current.started.get("cuda"), "driver", None)
    if driver is not None and not isinstance(driver, RealDriver):
        raise BackendError("CUPTI cannot see a simulated driver's copies; count them outside simulate_cuda")
