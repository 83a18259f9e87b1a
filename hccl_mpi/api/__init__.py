"""What programs call: the communicator, and the objects that its methods return."""

# A communicator's constructors look up these subclasses of Comm by mpi4py's class.
from hccl_mpi.api import derived as derived
