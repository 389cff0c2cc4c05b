"""Checkpoint to ONNX bundle and TensorRT engine."""
