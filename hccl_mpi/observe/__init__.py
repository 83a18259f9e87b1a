"""Logs, counts and traces of what ran."""
