"""What an algorithm writes, and the tools that read it. Nothing here starts MPI."""
