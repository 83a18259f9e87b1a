"""Sphinx's settings. `ci/build-docs` builds the manual."""

from hccl_mpi import __version__

project = "hccl_mpi"
release = __version__
extensions = ["myst_parser", "sphinx.ext.autodoc"]
myst_heading_anchors = 3
default_role = "literal"  # Docstrings mark code as Markdown does.
autodoc_default_options = {"members": True}
autodoc_member_order = "bysource"
