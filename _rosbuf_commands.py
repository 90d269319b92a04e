"""Where the `rosbuf` and `rosbuf-depth` commands start.

This is outside the packages because importing them takes a while, and a Ctrl-C meanwhile would print a
traceback. `rosbuf._support.command` takes over from there.
"""

import importlib
import signal
import sys


def rosbuf() -> None:
    _start("rosbuf.tools.cli")


def rosbuf_depth() -> None:
    _start("depth.cli")


def _start(module_name: str) -> None:
    # Catching KeyboardInterrupt would not do: a loading extension module turns it into another error.
    handler = signal.getsignal(signal.SIGINT)
    if handler is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        module = importlib.import_module(module_name)
    except ImportError as error:  # such as the MissingExtraError of ROSBUF_NVTX=1
        sys.exit(f"error: {error}")
    signal.signal(signal.SIGINT, handler)
    module.main()
