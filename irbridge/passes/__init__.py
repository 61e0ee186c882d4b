"""Transformations of the IR. They ask a Target what it can hold, and know no file format."""
