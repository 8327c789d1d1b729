"""The ranks of an MPI job as the workers of a pool. Only `library.load_mpi` imports mpi4py."""
