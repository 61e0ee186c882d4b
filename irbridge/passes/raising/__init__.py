"""Raising, the inverse of decomposing: what a source spells out in small ops becomes the op that it means."""
