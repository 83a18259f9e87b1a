"""Turns decisions into plans for C, and holds what they run on."""
