"""Transfers between chosen ranks, which the rest of the communicator takes no part in."""
