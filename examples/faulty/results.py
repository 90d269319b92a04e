"""Fails `results`: its path for shared Buffers forgets the frame_id, which its older CPU path keeps."""

from sound import Invert

from rosbuf.msg import Header, Image


class Forgetful(Invert):
    def on_image(self, image: Image) -> None:
        if image.data.backend_type != "cpu":
            image.header = Header(stamp=image.header.stamp)
        super().on_image(image)


if __name__ == "__main__":
    Forgetful.main()
