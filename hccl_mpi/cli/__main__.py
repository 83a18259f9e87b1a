import sys

from hccl_mpi.cli import main

sys.exit(main())
