"""Holds a rule for each operator in its 1.0 form. A rule makes the specification's checks, then builds the ops."""
