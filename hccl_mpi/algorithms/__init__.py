"""Algorithms as short pure functions over a group of ranks. `catalog.py` lists them with costs.

A vector is cut into *slices*, one per member of the group; a slice may be empty. The root of a
rooted algorithm is member 0. In the docstrings n is the group's size and K is ceil(log2 n).
"""
