// mpi_timing BYTES: prints the microseconds for one MPI_Alltoall with BYTES for each pair of ranks.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(int argc, char** argv) {
    int rank = 0;
    int rank_count = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &rank_count);
    const int length = (int)strtol(argv[1], NULL, 10);
    const size_t total_length = (size_t)length * rank_count;
    char* buffers = malloc(2 * total_length);
    memset(buffers, rank, 2 * total_length);
    const int repetitions = length < 4096 ? 2000 : 100;
    double start = 0;
    for (int i = -repetitions / 10; i < repetitions; ++i) {
        if (i == 0) start = MPI_Wtime();
        MPI_Alltoall(buffers, length, MPI_BYTE, buffers + total_length, length, MPI_BYTE,
                     MPI_COMM_WORLD);
    }
    if (rank == 0) printf("result %f\n", (MPI_Wtime() - start) * 1e6 / repetitions);
    free(buffers);
    return MPI_Finalize();
}
