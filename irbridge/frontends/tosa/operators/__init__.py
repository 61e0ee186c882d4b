"""A rule for each operator, in its 1.0 form: the checks that the specification asks for, then the ops that it means."""
