/* Unwinding takes many times as long as a message. But each place in the bindings has a frame of
   fixed size, so it is done once, to learn where on the stack the return address lies. */
#include "frontend/pmpi/fortran_callers.h"

#include <unwind.h>

#include "kernels/common.h"

enum { PLACES = 64, LARGEST_FRAMES = 4096 };

typedef struct {
    const interposer *interposer;
    bool has_met_bindings;
    word address, *stack;
} search;

static _Unwind_Reason_Code stop_past_bindings(struct _Unwind_Context *frame, void *context) {
    search *it = context;
    bool is_in = is_in_bindings(it->interposer, _Unwind_GetIP(frame));
    if (it->has_met_bindings && !is_in) {
        it->address = _Unwind_GetIP(frame);
        it->stack = (word *)_Unwind_GetCFA(frame);
        return _URC_END_OF_STACK;
    }
    it->has_met_bindings |= is_in;
    return _URC_NO_REASON;
}

__attribute__((no_sanitize("address"))) word caller_of_bindings(const interposer *it, word caller,
                                                                const word *frame) {
    static _Thread_local struct {
        word caller;
        int64_t distance; /* 0 if it was not found. */
    } places[PLACES];
    __typeof__(*places) *place = &places[mix(0, caller) % PLACES];
    if (place->caller != caller) {
        search found = {.interposer = it};
        _Unwind_Backtrace(stop_past_bindings, &found);
        int64_t distance = found.stack ? found.stack - frame - 1 : 0;
        distance = 0 < distance && distance < LARGEST_FRAMES ? distance : 0;
        while (distance && frame[distance] != found.address) {
            distance--;
        }
        place->caller = caller;
        place->distance = distance;
    }
    return place->distance ? frame[place->distance] : caller;
}
