"""What a run did, for people and as JSON."""

import json
from dataclasses import asdict, dataclass
from typing import Any

REPORT_VERSION = 1


@dataclass(frozen=True)
class Report:
    """The fields are the keys of the JSON form, which docs/depth.md describes."""

    input: str
    out: str
    model: str
    trained: bool
    engine: str
    frames: int
    focal_px: float
    focal_assumed: bool
    links: list[dict[str, Any]]
    first_frame_ms: float
    latency_p50_ms: float | None
    latency_max_ms: float | None
    frames_per_second: float | None

    def as_json(self) -> str:
        return json.dumps({"version": REPORT_VERSION, **asdict(self)}, indent=2)

    def as_text(self) -> str:
        rows = [
            ("model", self.model + ("" if self.trained else " (untrained: the depth means nothing)")),
            ("engine", self.engine),
            ("focal length", f"{self.focal_px:.1f} px" + (" (assumed)" if self.focal_assumed else "")),
        ]
        for link in self.links:
            fallback = f" (fallback: {link['reason']})" if link["reason"] else ""
            rows.append((f"{link['from']} -> {link['to']}", link["backend"] + fallback))
        rows.append(("first frame", f"{self.first_frame_ms:.0f} ms, building the engine included"))
        if self.frames > 1:
            latency = f"median {self.latency_p50_ms:.1f} ms, worst {self.latency_max_ms:.1f} ms"
            rows.append(("latency", f"{latency}, from camera to sink"))
            rows.append(("speed", f"{self.frames_per_second:.1f} frames per second, files included"))
        rows.append(("frames", f"{self.frames}, in {self.out}: depth in metres/, pictures in preview/"))
        return "\n".join(f"{label:<17}{value}" for label, value in rows)
