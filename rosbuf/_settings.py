"""A node's domain, RMW and host, from its arguments or the environment."""

import logging
import os
from functools import cache
from pathlib import Path

from rosbuf.errors import ConfigurationError

MAX_DOMAIN_ID = 232


def domain_id(given: int | None) -> int:
    text = str(os.environ.get("ROS_DOMAIN_ID", "") if given is None else given).strip() or "0"
    if not (text.isdecimal() and len(text) < 10 and int(text) <= MAX_DOMAIN_ID):
        source = "ROS_DOMAIN_ID" if given is None else "domain_id"
        raise ConfigurationError(f"{source} cannot be {text!r}; give a number from 0 to {MAX_DOMAIN_ID}")
    return int(text)


def rmw(given: str | None, log: logging.Logger) -> str:
    if given not in (None, "local"):
        raise ConfigurationError(f"the RMW {given!r} is not available; use rmw='local'")
    named = os.environ.get("RMW_IMPLEMENTATION", "").strip()
    if given is None and named != "local" and (named or os.environ.get("ROS_DISTRO")):
        log.warning("this node reaches only rosbuf nodes on this machine; ROS cannot see it")
    return "local"


@cache
def host() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
