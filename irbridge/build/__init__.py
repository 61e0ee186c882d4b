"""Making and changing graphs: the builder, constant folding, rewriting and replaying."""
