/* Finds NVIDIA's driver among the libraries that the program has loaded, and calls it. */
#pragma once

#include "device/cuda_api.h"
#include "device/device.h"

#define DECLARE_CUDA_FUNCTION(name, ...) CUresult (*name)(__VA_ARGS__);
extern struct cuda_functions {
    REQUIRED_CUDA_FUNCTIONS(DECLARE_CUDA_FUNCTION)
    OPTIONAL_CUDA_FUNCTIONS(DECLARE_CUDA_FUNCTION)
} cuda;

extern const device_functions CUDA_DEVICE_FUNCTIONS;

bool cuda_is_installed(void);
/* If so, `cuda` is filled in. */
bool cuda_is_loaded(void);

/* Otherwise it sets `device_failure`. */
bool cuda_succeeded(const char *function, CUresult result);
#define CUDA(name, ...) cuda_succeeded(#name, cuda.name(__VA_ARGS__))

bool enter_context(const hccl_device *device);
/* Returns its argument. */
bool leave_context(bool succeeded);
#define IN_CONTEXT(device, succeeds) (enter_context(device) && leave_context(succeeds))
