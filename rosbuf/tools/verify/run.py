"""Runs every set-up and judges them."""

import contextlib
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from rosbuf.backends import registry
from rosbuf.errors import ConfigurationError, RosbufError
from rosbuf.testing.transfers import check_cupti
from rosbuf.tools._children import signals_put_off
from rosbuf.tools.verify import report
from rosbuf.tools.verify.observation import BASELINE, CPU, ZERO_COPY
from rosbuf.tools.verify.settings import Settings
from rosbuf.tools.verify.trial import Shared, Trial
from rosbuf.tools.verify.verdicts import judge


def verify(settings: Settings, say: Callable[[str], object]) -> dict[str, Any]:
    """The report. `say` is told of progress."""
    if registry.current.forced() == "cpu":
        raise ConfigurationError("ROSBUF_BACKEND=cpu leaves no zero-copy set-up to verify; unset it")
    shared = Shared(settings, time.time_ns(), _why_untraced(), say)
    names = [BASELINE, CPU, ZERO_COPY] if settings.baseline else [CPU, ZERO_COPY]
    observed = []
    with _exiting_in_order(), tempfile.TemporaryDirectory(prefix="rosbuf-verify-") as folder:
        for together in [names] if settings.parallel else [[name] for name in names]:
            with contextlib.ExitStack() as cleanup:
                with signals_put_off():  # until `cleanup` knows of every process
                    trials = {name: Trial(name, shared, Path(folder, name), cleanup) for name in together}
                for name, trial in trials.items():
                    say(f"running the {name} set-up")
                    observed.append(trial.observe())
        return report.build(observed, judge(observed[:-1], observed[-1], settings.tolerance))


def _why_untraced() -> str:
    try:
        check_cupti()
    except RosbufError as error:
        return str(error)
    return ""


@contextlib.contextmanager
def _exiting_in_order() -> Iterator[None]:
    """Let these signals unwind the stack, as Ctrl-C does, so that the processes are ended."""
    fatal = [each for each in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(each) == signal.SIG_DFL]
    for each in fatal:
        signal.signal(each, lambda number, frame: sys.exit(128 + number))
    try:
        yield
    finally:
        for each in fatal:
            signal.signal(each, signal.SIG_DFL)
