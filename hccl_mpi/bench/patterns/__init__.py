"""The patterns suite: what programs do besides collectives on contiguous numbers."""
