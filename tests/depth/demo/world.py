"""Pinhole geometry, written apart from the renderer's and the node's so that it can check both."""

import numpy as np


def pixel_points(camera, metres):
    """Each pixel's point in the optical frame: x right, y down, z ahead. The sky's are NaN."""
    height, width = camera.size
    rows, columns = np.indices(camera.size)
    z = np.where(np.isfinite(metres), metres, np.nan)
    x, y = (columns - (width - 1) / 2) * z / camera.focal, (rows - (height - 1) / 2) * z / camera.focal
    return np.stack([x, y, z], axis=-1)


def to_world(camera, points):
    right, down, ahead = np.moveaxis(points, -1, 0)
    forward = ahead * np.cos(camera.pitch) - down * np.sin(camera.pitch)
    drop = ahead * np.sin(camera.pitch) + down * np.cos(camera.pitch)
    place = complex(camera.x, camera.y) + (forward - 1j * right) * np.exp(1j * camera.heading)
    return np.stack([place.real, place.imag, camera.height - drop], axis=-1)
