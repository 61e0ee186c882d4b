"""What the ONNX reader and writer share: the protobuf classes, element types, state pairs and passed-through nodes."""
