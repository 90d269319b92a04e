"""Decodes an image as the node does, and compares pictures."""

import numpy as np

import rosbuf
from depth.cameras import Decoder
from tests.support import on_host


def decode_with(decoder, stream, image):
    with rosbuf.from_input_buffer(image.data, stream) as source:
        pixels, order = decoder.decode(image, source)
        assert (pixels.shape, pixels.dtype) == ((image.height, image.width, 3), np.uint8)
        return np.array(on_host(pixels))[..., :: {"rgb8": 1, "bgr8": -1}[order]]


def decode_on_cpu(image):
    return decode_with(Decoder(on_gpu=False), None, image)


def assert_close(actual, expected, levels=0, case=""):
    np.testing.assert_allclose(actual.astype(int), expected, rtol=0, atol=levels, err_msg=str(case))
