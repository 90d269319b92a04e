"""TensorRT 10.13 and later. Networks are strongly typed, the only kind that TensorRT 11 has."""
