#include "monitor/stack_dump.h"

#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "monitor/monitor.h"

enum { CHILDS_STACK_BYTES = 256 << 10 };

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

static void leave(int number) { _exit(number); }

static int dump_in_child(void *unused) {
    (void)unused;
    sigset_t faults;
    sigemptyset(&faults);
    for (const int *each = (const int[]){SIGSEGV, SIGBUS, 0}; *each; each++) {
        signal(*each, leave);
        sigaddset(&faults, *each);
    }
    sigprocmask(SIG_UNBLOCK, &faults, NULL);
    dumper.dump(dumper.number);
    return 0;
}

/* Running threads may change the frames meanwhile. So a process of its own reads them, which shares
   our memory but not our fate, and whose end sends the program no signal. */
static void dump_safely(void) {
    char *stack = malloc(CHILDS_STACK_BYTES);
    pid_t child = stack ? clone(dump_in_child, stack + CHILDS_STACK_BYTES,
                                CLONE_VM | CLONE_VFORK | CLONE_FILES, NULL)
                        : -1;
    if (child > 0) {
        waitpid(child, NULL, __WCLONE);
    }
    free(stack);
}

char *dump_python_stacks(void) {
    if (!dumper.dump || lseek(dumper.descriptor, 0, SEEK_SET)) {
        return NULL;
    }
    dump_safely();
    off_t bytes = lseek(dumper.descriptor, 0, SEEK_CUR);
    char *text = bytes > 0 ? calloc(1, bytes + 1) : NULL;
    if (text && pread(dumper.descriptor, text, bytes, 0) != bytes) {
        *text = 0;
    }
    return text;
}
