"""Tokens and an attachment of real rmw_zenoh nodes."""

from tests.transport.rmw.plain_zenoh import IMAGE, STRING

# From rmw_zenoh's design document.
LISTENER = "@ros2_lv/0/aac3178e146ba6f1fc6e6a4085e77f21/0/0/NN/%/%/listener"
SUBSCRIPTION = (
    f"@ros2_lv/0/aac3178e146ba6f1fc6e6a4085e77f21/0/10/MS/%/%/listener/%chatter/{STRING}/::,10:,:,:,,"
)
TALKER = f"@ros2_lv/0/8b20917502ee955ac4476e0266340d5c/0/10/MP/%/%/talker/%chatter/{STRING}/::,7:,:,:,,"
# Captures of real nodes, published in the tests of the xblick project.
LYRICAL_CAMERA = (
    "@ros2_lv/77/1b98790c445491809533e78cc3304fd5/0/10/MP/%/%/cam2image/%lyrg%image_raw/"
    f"{IMAGE}/::2,10:,:,:,,/backends:cpu:"
)
JAZZY_TALKER = (
    f"@ros2_lv/87/78cf7f7f723020cd89f943acf3eb2710/0/11/MP/%/%/talker/%chatter/{STRING}/::,7:,:,:,,"
)
JAZZY_ATTACHMENT = bytes.fromhex("0300000000000000dca5f02d39ace8181031b1bb10e2fda68e3b7018e216540748")
