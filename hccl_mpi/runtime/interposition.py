"""Whether this process takes the calls of compiled code. drop_in/interposer.py sets it."""

address = 0  # Of csrc/interpose's `hccl_interposer`, if the calls are to run here.
why_not = ""  # For the summary.
