"""Turns Python's objects into what the checker in csrc/call reads."""
