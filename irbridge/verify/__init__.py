"""Whether two models compute the same, and where they first do not.

This file imports nothing: the package is loaded with irbridge itself, before the function takes over its name there.
"""
