"""Writers. Each format's package has `create_backend(model, options) -> Backend` and `op_support()`."""
