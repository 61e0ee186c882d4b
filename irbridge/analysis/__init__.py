"""Answers questions about a graph, each in one place. Nothing here changes a graph.

Start with `reachability.py` (what depends on what) and `movement.py` (where a tensor's elements come from and go to).
The other modules each answer one question with these. A fact about a single op is an attribute of the op instead.
"""
