"""Fails `lifetime` in another way: it keeps every image that it receives."""

from sound import Invert

from rosbuf.msg import Image


class Hoarder(Invert):
    def __init__(self) -> None:
        super().__init__()
        self.history: list[Image] = []

    def on_image(self, image: Image) -> None:
        self.history.append(image)
        super().on_image(image)


if __name__ == "__main__":
    Hoarder.main()
