"""Holds the wire-level code that a format's reader and writer share. Start with that format's own subpackage."""
