"""Questions about a graph, each answered once. Nothing here changes a graph.

`ranges.py` bounds the values that a tensor can hold.
"""
