"""Holds what the ONNX reader and writer share, such as element types and state pairs. Start with `protos.py`."""
