#include "observe/leftovers.h"

#include "kernels/common.h"
#include "observe/open_requests.h"

int hccl_list_live_comms(hccl_live_comm *comms, int room) {
    hccl_handle handles[room];
    comm_reference references[room];
    int count = borrow_usable_comms(handles, references, room);
    for (int i = 0; i < count; i++) {
        const observed_comm *comm = find_observed(OBJECT_COMM, handles[i]);
        comms[i] = (hccl_live_comm){.handle = handles[i]};
        if (comm && comm->is_exact && comm->ranks && !comm->is_inter) {
            comms[i].id = mix(comm->id, comm->ranks->hash); /* The parts of a Split differ so. */
            comms[i].collective_calls = comm->collective_calls;
        }
    }
    give_comms_back(references, count);
    return count;
}

hccl_message_kind hccl_kind_of_message(hccl_handle request) {
    const operation *what = find_operation(request);
    if (what && what->kind == AWAITS_SENDER) {
        return what->receiver < 0 ? HCCL_OPEN_RECEIVE : HCCL_OPEN_EXCHANGE;
    }
    return what && what->kind == AWAITS_RECEIVER ? HCCL_OPEN_SEND : HCCL_NO_MESSAGE;
}
