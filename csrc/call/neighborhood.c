/* Asks MPI for a rank's neighbours in its communicator's process topology. */
#include <stdlib.h>

#include "call/communicator.h"
#include "mpi/pmpi.h"

enum { DESTINATIONS, SOURCES };

static bool count_neighbors(hccl_handle handle, int rank, int topology, int counts[2]) {
    int is_weighted;
    if (topology == hccl_constants.distributed_graph) {
        return !PMPI(Dist_graph_neighbors_count, handle, &counts[SOURCES], &counts[DESTINATIONS],
                     &is_weighted);
    }
    if (topology == hccl_constants.cartesian && !PMPI(Cartdim_get, handle, counts)) {
        counts[0] *= 2;
    } else if (topology != hccl_constants.graph ||
               PMPI(Graph_neighbors_count, handle, rank, counts)) {
        return false;
    }
    counts[1] = counts[0];
    return true;
}

bool find_neighborhood(communicator *comm, hccl_handle handle) {
    if (comm->neighborhood) {
        return true;
    }
    int topology = hccl_constants.undefined, rank = comm->settings->rank, counts[2];
    if (handle == mpi.null_comm || PMPI(Topo_test, handle, &topology) ||
        !count_neighbors(handle, rank, topology, counts)) {
        return refuse(HCCL_BAD_TOPOLOGY,
                      "the communicator has no topology, expected one from Create_cart or kin");
    }
    int total = counts[DESTINATIONS] + counts[SOURCES];
    neighborhood *found = calloc(1, sizeof *found + 2 * total * sizeof(int));
    if (!found) {
        return refuse_for_memory();
    }
    int *destinations = found->storage, *sources = destinations, *weights = destinations + total;
    found->is_cartesian = topology == hccl_constants.cartesian;
    if (topology == hccl_constants.distributed_graph) {
        sources += counts[DESTINATIONS];
        PMPI(Dist_graph_neighbors, handle, counts[SOURCES], sources, weights, counts[DESTINATIONS],
             destinations, weights + counts[SOURCES]);
    } else if (!found->is_cartesian) {
        PMPI(Graph_neighbors, handle, rank, counts[SOURCES], sources);
    }
    for (int block = 0; found->is_cartesian && block < counts[SOURCES]; block += 2) {
        PMPI(Cart_shift, handle, block / 2, 1, &sources[block], &sources[block + 1]);
    }
    found->peers[DESTINATIONS] = destinations;
    found->peers[SOURCES] = sources;
    found->hash = mix(1, 2 * found->is_cartesian);
    for (int side = DESTINATIONS; side <= SOURCES; side++) {
        found->hash = mix(found->hash + 1, found->counts[side] = counts[side]);
        for (int block = 0; block < counts[side]; block++) {
            found->hash = mix(found->hash + 1, found->peers[side][block]);
        }
    }
    comm->neighborhood = found;
    return true;
}
