from hccl_mpi.drop_in.launcher import main

if __name__ == "__main__":
    main()
