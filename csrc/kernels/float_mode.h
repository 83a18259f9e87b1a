/* The part of a thread's floating-point state that changes results: how they are rounded, and
   whether tiny ones are flushed to zero. Exception flags and traps stay the thread's own. Every
   reduction reads it, and fegetenv would take longer than a small one does. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#if defined(__x86_64__)
enum { SSE_MODE = 0xE040, X87_MODE = 0x0F00, FLOAT_MODE_BITS = X87_MODE << 16 | SSE_MODE };

static inline uint64_t read_float_control(void) {
    uint32_t sse;
    uint16_t x87;
    __asm__ volatile("stmxcsr %0; fnstcw %1" : "=m"(sse), "=m"(x87));
    return (uint32_t)x87 << 16 | sse;
}

static inline void write_float_control(uint64_t control) {
    uint32_t sse = (uint16_t)control;
    uint16_t x87 = control >> 16;
    __asm__ volatile("ldmxcsr %0; fldcw %1" : : "m"(sse), "m"(x87) : "memory");
}
#elif defined(__aarch64__)
enum { FLOAT_MODE_BITS = 0x07C80007 };

static inline uint64_t read_float_control(void) {
    uint64_t control;
    __asm__ volatile("mrs %0, fpcr" : "=r"(control));
    return control;
}

static inline void write_float_control(uint64_t control) {
    __asm__ volatile("msr fpcr, %0" : : "r"(control) : "memory");
}
#else
#include <fenv.h>
enum { FLOAT_MODE_BITS = INT32_MAX };
static inline uint64_t read_float_control(void) { return fegetround(); }
static inline void write_float_control(uint64_t control) { fesetround(control); }
#endif

static inline uint32_t float_mode(void) { return read_float_control() & FLOAT_MODE_BITS; }

static inline bool is_default_float_mode(uint32_t mode) {
#if defined(__x86_64__)
    return !(mode & SSE_MODE);
#else
    return !mode;
#endif
}

static inline void set_float_mode(uint32_t mode) {
    write_float_control((read_float_control() & ~(uint64_t)FLOAT_MODE_BITS) | mode);
}
