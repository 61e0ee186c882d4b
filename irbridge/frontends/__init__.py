"""Readers. Each format's package has `read(source, options) -> Model` and `operators() -> list[str]`."""
