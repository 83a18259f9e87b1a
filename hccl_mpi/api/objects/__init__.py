"""The lower-case collectives, which carry Python objects on top of the upper-case ones."""
