"""The errors that rosbuf raises. Each message names the cause and, where there is one, the cure."""

import importlib
from types import ModuleType


class RosbufError(RuntimeError):
    """The base of every error here. It is a RuntimeError because upstream's errors are."""


class BufferUsageError(RosbufError, ValueError):
    """The caller broke a rule of Buffers or handles."""


class MessageError(RosbufError, ValueError):
    """A message or its definition is not valid."""


class ConfigurationError(RosbufError, ValueError):
    """A name, option, parameter or environment variable is not valid."""


class ClosedError(RosbufError):
    """The object was destroyed, or belongs to the parent of this forked process."""


class BackendError(RosbufError):
    """A backend cannot be used here, or the system refused one of its calls."""


class PoolExhaustedError(BackendError):
    """A backend's pool has reached its limit."""


class TornBufferError(RosbufError):
    """The Buffer's write was cut short, or it was computed from such a Buffer."""


class ZeroCopyError(RosbufError):
    """A subscription that requires zero copy was sent a copy."""


class MissingExtraError(RosbufError, ImportError):
    """An optional dependency is not installed."""

    def __init__(self, module_name: str, extra_name: str) -> None:
        super().__init__(
            f'{module_name} is not installed; run `pip install ".[{extra_name}]"` in the rosbuf checkout'
        )


class PeerError(RosbufError):
    """Another node broke the protocol. It ends that connection and never reaches the user."""


def require(module_name: str, extra_name: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        raise MissingExtraError(module_name, extra_name) from error
