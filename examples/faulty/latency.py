"""Fails `latency`: it sleeps to let a shared Buffer be written, which the handle already sees to."""

import time

from sound import Invert

from rosbuf.msg import Image


class Sleeper(Invert):
    def on_image(self, image: Image) -> None:
        if image.data.backend_type != "cpu":
            time.sleep(0.2)
        super().on_image(image)


if __name__ == "__main__":
    Sleeper.main()
