"""Quality of service, with rclpy's names and numbers."""

import enum
from dataclasses import dataclass

from rosbuf.errors import ConfigurationError


class HistoryPolicy(enum.IntEnum):
    KEEP_LAST = 1
    KEEP_ALL = 2


class ReliabilityPolicy(enum.IntEnum):
    RELIABLE = 1
    BEST_EFFORT = 2


class DurabilityPolicy(enum.IntEnum):
    TRANSIENT_LOCAL = 1
    VOLATILE = 2


@dataclass(frozen=True, kw_only=True)
class QoSProfile:
    history: HistoryPolicy = HistoryPolicy.KEEP_LAST
    depth: int = 10
    reliability: ReliabilityPolicy = ReliabilityPolicy.RELIABLE
    durability: DurabilityPolicy = DurabilityPolicy.VOLATILE

    def __post_init__(self) -> None:
        policies = {
            "history": HistoryPolicy,
            "reliability": ReliabilityPolicy,
            "durability": DurabilityPolicy,
        }
        for name, policy in policies.items():
            value = getattr(self, name)
            if value not in list(policy):
                choices = " or ".join(f"{policy.__name__}.{member}" for member in policy.__members__)
                raise ConfigurationError(f"QoS {name} cannot be {value!r}; use {choices}")
        least = 1 if self.history == HistoryPolicy.KEEP_LAST else 0
        if type(self.depth) is not int or not least <= self.depth < 2**31:
            raise ConfigurationError(
                f"QoS depth cannot be {self.depth!r}; give a whole number from {least} up"
            )


qos_profile_sensor_data = QoSProfile(depth=5, reliability=ReliabilityPolicy.BEST_EFFORT)


def as_profile(qos: QoSProfile | int) -> QoSProfile:
    return qos if isinstance(qos, QoSProfile) else QoSProfile(depth=qos)
