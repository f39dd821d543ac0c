"""Relays that are a user's code: Python, C, an FMU or an ONNX model. See docs/own-relay.md."""
