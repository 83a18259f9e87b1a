"""Takes every form of argument that mpi4py takes, and says what is wrong with a bad one.

csrc/python/arguments.c reads the common forms itself, and must arrive at the same signature.
"""
