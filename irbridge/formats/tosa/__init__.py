"""The TOSA file format: its schemas, its operators' types, and its JSON and FlatBuffer encodings."""
