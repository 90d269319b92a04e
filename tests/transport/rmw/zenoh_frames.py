"""The tests' frames, as plain zenoh nodes send and receive them."""

from tests.support import pattern
from tests.transport.rmw.plain_zenoh import decode_image, encode_image


def plain_frame(seed, size=1000):
    return encode_image(seed, pattern(seed, size).tobytes())


def numbers(received):
    """Of what a plain subscriber got, once its data has been checked."""
    frames = [decode_image(each.cdr) for each in received]
    assert all(data == pattern(seed, len(data)).tobytes() for seed, data in frames)
    return [seed for seed, _ in frames]
