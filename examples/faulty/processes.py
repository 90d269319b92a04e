"""Fails `processes`: it brings its own camera, whose frames never leave the process."""

import numpy as np
from sound import Invert

import rosbuf
from rosbuf.msg import Image


class WithCamera(Invert):
    def __init__(self) -> None:
        super().__init__()
        self.camera = self.create_publisher(Image, "image", 10)
        self.pixels = rosbuf.buffer_from(np.zeros((48, 64), np.uint8))
        self.create_timer(0.5, self.capture)

    def capture(self) -> None:
        self.camera.publish(Image(height=48, width=64, encoding="mono8", step=64, data=self.pixels))


if __name__ == "__main__":
    WithCamera.main()
