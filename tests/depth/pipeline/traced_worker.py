"""A depth worker that notes each copy between host and GPU.

Its first argument names a file, which gets a JSON list with, for each frame after the first, the sizes in
bytes of its copies.
"""

import json
import sys
from pathlib import Path

from depth.node import DepthNode
from depth.pipeline import worker
from rosbuf.testing import record_transfers


def main():
    path = Path(sys.argv.pop(1))
    frames = []

    def traced_on_frame(node, image, info):
        with record_transfers() as transfers:
            on_frame(node, image, info)
        frames.append([transfer.size for transfer in transfers])
        path.write_text(json.dumps(frames[1:]))  # the first frame uploads the weights

    on_frame, DepthNode.on_frame = DepthNode.on_frame, traced_on_frame
    worker.main()


if __name__ == "__main__":
    main()
