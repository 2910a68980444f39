// Every rank sends every other a small, a medium and a large message, and verifies the data.
#include <mpi.h>

#include "require.h"

static int get_expected_word(int from, int to, int index) {
    return (index * 16 + from) * 16 + to;
}

static void exchange_all_to_all(int rank, int rank_count, int word_count) {
    int* out = calloc((size_t)rank_count * word_count, sizeof *out);
    int* in = calloc((size_t)rank_count * word_count, sizeof *in);
    REQUIRE(out && in);
    for (int i = 0; i < rank_count * word_count; i++)
        out[i] = get_expected_word(rank, i / word_count, i % word_count);
    MPI_Alltoall(out, word_count, MPI_INT, in, word_count, MPI_INT, MPI_COMM_WORLD);
    for (int i = 0; i < rank_count * word_count; i++)
        REQUIRE(in[i] == get_expected_word(i / word_count, rank, i % word_count));
    free(in);
    free(out);
}

int main(int argc, char** argv) {
    int rank = 0;
    int rank_count = 0;
    int verified_count = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &rank_count);
    for (int word_count = 1; word_count <= 1 << 18; word_count *= 1 << 9)
        exchange_all_to_all(rank, rank_count, word_count);
    MPI_Reduce(&(int){1}, &verified_count, 1, MPI_INT, MPI_SUM, 0, MPI_COMM_WORLD);
    if (rank == 0) printf("%d ranks agree\n", verified_count);
    return MPI_Finalize();
}
