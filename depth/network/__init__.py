"""The Depth Anything 3 metric network: described once in `forward`, run by PyTorch or written as ONNX."""
