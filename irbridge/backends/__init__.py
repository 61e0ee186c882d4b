"""Writers. Each format's package has `create_backend(model, options) -> Backend` and its `RULES`."""
