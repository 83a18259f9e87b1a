#include "monitor/stack_dump.h"

#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "monitor/monitor.h"

static struct {
    struct sigaction earlier;
    stack_t earlier_stack;
    void (*_Atomic dump)(int number);
    int number, descriptor;
} dumper;

void hccl_save_signal(int number) {
    sigaction(number, NULL, &dumper.earlier);
    sigaltstack(NULL, &dumper.earlier_stack);
}

void hccl_take_stack_dumper(int number, int descriptor) {
    struct sigaction registered;
    sigaction(number, &dumper.earlier, &registered);
    if (!(dumper.earlier_stack.ss_flags & SS_DISABLE)) {
        sigaltstack(&dumper.earlier_stack, NULL);
    }
    dumper.number = number;
    dumper.descriptor = descriptor;
    dumper.dump = registered.sa_handler;
}

char *dump_python_stacks(void) {
    if (!dumper.dump || lseek(dumper.descriptor, 0, SEEK_SET)) {
        return NULL;
    }
    dumper.dump(dumper.number);
    off_t bytes = lseek(dumper.descriptor, 0, SEEK_CUR);
    char *text = bytes > 0 ? calloc(1, bytes + 1) : NULL;
    if (text && pread(dumper.descriptor, text, bytes, 0) != bytes) {
        *text = 0;
    }
    return text;
}
