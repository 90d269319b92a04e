"""Runs `rosbuf-depth` as a user would, and reads what it leaves."""

import subprocess
import sys

import numpy as np

COMMAND = [sys.executable, "-m", "depth"]


def rosbuf_depth(*arguments, cwd=None):
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, cwd=cwd)


def assert_one_error_line(result, message):
    assert result.returncode == 1
    assert result.stdout == ""
    assert result.stderr.startswith("error: ")
    assert result.stderr.count("\n") == 1, result.stderr
    assert message in result.stderr


def files_in(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def read_ply(content):
    header, _, body = content.partition(b"end_header\n")
    lines = [line.split() for line in header.decode().splitlines()]
    assert lines[:2] == [["ply"], ["format", "binary_little_endian", "1.0"]]
    types = {"float": "<f4", "uchar": "u1"}
    vertices = np.frombuffer(body, [(line[2], types[line[1]]) for line in lines if line[0] == "property"])
    assert ["element", "vertex", str(len(vertices))] in lines
    return vertices
