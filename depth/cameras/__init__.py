"""What cameras publish, turned into colour pixels and intrinsics that give metres."""

from depth.cameras.calibration import focal_range, intrinsics_of, is_rectified
from depth.cameras.calibration_file import load_camera_info
from depth.cameras.compressed import decompress
from depth.cameras.decoder import Decoder
from depth.cameras.encodings import check_image

__all__ = [
    "Decoder",
    "check_image",
    "decompress",
    "focal_range",
    "intrinsics_of",
    "is_rectified",
    "load_camera_info",
]
