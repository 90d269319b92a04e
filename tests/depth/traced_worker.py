"""A depth worker that notes each copy between host and GPU: `python -m tests.depth.traced_worker FILE ...`.

FILE gets a JSON list with, for each frame, the sizes in bytes of the copies since the frame before.
"""

import json
import sys
from pathlib import Path

from cupti import cupti

from depth.node import DepthNode
from depth.pipeline import worker


def main():
    path = Path(sys.argv.pop(1))
    host_kinds = {cupti.ActivityMemcpyKind.HTOD, cupti.ActivityMemcpyKind.DTOH}
    frames = []

    def collect(records):
        frames[-1].extend(int(record.bytes) for record in records if record.copy_kind in host_kinds)

    def traced_on_frame(node, image, info):
        if not frames:
            cupti.activity_register_callbacks(lambda: (1 << 20, 0), collect)
            cupti.activity_enable(cupti.ActivityKind.MEMCPY)
        frames.append([])
        on_frame(node, image, info)
        node.stream.synchronize()
        cupti.activity_flush_all(1)
        path.write_text(json.dumps(frames))

    def create_without_sky(node, *, parameter_overrides, **options):
        # The seeded network calls nearly everything sky, and filled frames would all look alike.
        create(node, parameter_overrides=parameter_overrides | {"sky_threshold": 1e9}, **options)

    on_frame, DepthNode.on_frame = DepthNode.on_frame, traced_on_frame
    create, DepthNode.__init__ = DepthNode.__init__, create_without_sky
    worker.main()


if __name__ == "__main__":
    main()
