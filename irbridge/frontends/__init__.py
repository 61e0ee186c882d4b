"""The frontends read model files into the IR. Start reading at `scope.py`, and then at a format's `reader.py`.

Each format's package has `read(source, options)`, `operator_names()` and `recognition.RECOGNISER`. Every source is
shown to all the recognisers, so a package imports its reader only inside those two functions.
"""
