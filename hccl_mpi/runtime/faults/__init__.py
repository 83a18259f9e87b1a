"""Finds out why a call has stalled, and tells all ranks. No message is sent while calls move."""
