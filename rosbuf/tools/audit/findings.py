"""What an audit can find."""

from dataclasses import dataclass
from enum import Enum


class Kind(str, Enum):
    UPLOAD = "upload"
    DOWNLOAD = "download"
    CV_BRIDGE = "cv-bridge"
    HOST_COPY = "host-copy"
    MISSING_OPTION = "missing-option"
    WRONG_STREAM = "wrong-stream"
    RECEIVED_WRITE = "received-write"
    HOST_ACCESS = "host-access"
    HOST_SYNC = "host-sync"


class Role(str, Enum):
    BOUNDARY = "boundary"
    FAULT = "fault"
    WAIT = "wait"
    CPU_CONSUMER = "cpu-consumer"


@dataclass(frozen=True)
class Finding:
    file: str
    line: int
    column: int
    kind: Kind
    role: Role
    message: str
    remedy: str
    code: str
    received_at: tuple[int, ...]  # the lines of the subscriptions that the data comes from
    accepted: bool = False
    reason: str = ""

    @property
    def fails(self) -> bool:
        return self.role in (Role.BOUNDARY, Role.FAULT) and not self.accepted


@dataclass(frozen=True, order=True)
class Note:
    file: str
    line: int  # 0 for the whole file
    message: str
