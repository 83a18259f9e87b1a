"""The patterns: what programs do besides collectives on contiguous numbers."""
