"""Wire-level code that the reader and the writer of a format share."""
