"""Writers. Each format's package has `create_backend(model, options, as_text) -> Backend` and `op_support()`."""
