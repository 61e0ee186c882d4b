"""What the Core ML reader and writer share: the schema, values, weight blobs, packages and MIL text."""
