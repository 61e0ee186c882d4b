"""Lowerings that several targets need, with the limit that forces them as a parameter."""
