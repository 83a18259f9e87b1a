/* The program's work on its streams, which must be done before a call touches its buffers. The host
   watches for that, so that one call's slow stream never holds up another call's copies. */
#pragma once

#include "device/device.h"

typedef struct queued_work queued_work;

/* `*work` is NULL at first. `array` has named the stream, and must outlive the work; or it is NULL.
   Returns false without memory. */
bool add_stream(queued_work **work, hccl_device *device, device_stream stream, const void *array);
/* For a call that starts some time after its arrays have named their streams. Accepts NULL. */
void forget_streams(queued_work *work);
/* Before such a start. A stream that stays forgotten stands for all streams. Accepts NULL. */
void recall_streams(queued_work *work, device_stream (*stream_of)(const void *array));
/* Notes what is queued now, and then forgets the streams. The program's own thread calls it, since
   a stream's handle may mean another stream in another thread. */
void mark_queued_work(queued_work *work);
/* Returns false if this or the marking has failed. */
bool test_queued_work(queued_work *work, bool *is_done);
void free_queued_work(void *work);
