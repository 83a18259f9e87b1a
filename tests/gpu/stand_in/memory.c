/* Allocations, their attributes and IPC. Device memory lies in one anonymous file, which other
   processes can map. Its addresses belong to a second mapping, which the CPU cannot touch. */
#include "stand_in.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { PAGE = 4096, GARBAGE = 0xA5 };

typedef struct {
    pid_t process;
    int file;
    int64_t file_offset;
    size_t bytes;
} ipc_handle;

static allocation *allocations;
static int device_file = -1;
static int64_t device_file_bytes;

allocation *allocation_at(uintptr_t address) {
    allocation *found = allocations;
    while (found && address - found->address >= found->bytes) {
        found = found->next;
    }
    return found;
}

char *contents_at(uintptr_t address, size_t bytes) {
    allocation *found = allocation_at(address);
    bool fits = found && bytes <= found->address + found->bytes - address;
    return fits ? found->contents + (address - found->address) : NULL;
}

static void count_bytes(const allocation *block, int64_t change) {
    if (block->kind == DEVICE) {
        block->context->allocated_bytes += change;
        int64_t now = *counter("device_bytes") += change, *peak = counter("peak_device_bytes");
        *peak = now > *peak ? now : *peak;
    } else if (block->kind == PINNED || block->kind == REGISTERED) {
        *counter("pinned_bytes") += change;
    }
}

static void *map_private(size_t bytes, int protection) {
    return mmap(NULL, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static allocation *add(memory_kind kind, char *contents, size_t bytes) {
    static uint64_t last_id;
    bool is_hidden = kind == DEVICE || kind == IMPORTED;
    allocation *block = malloc(sizeof *block);
    *block = (allocation){
        .next = allocations,
        .kind = kind,
        .context = current_context(),
        .address = (uintptr_t)(is_hidden ? map_private(bytes, PROT_NONE) : contents),
        .contents = contents,
        .bytes = bytes,
        .id = ++last_id,
    };
    count_bytes(block, bytes);
    return allocations = block;
}

/* Like the real driver, this waits for the whole device. */
static CUresult release(uintptr_t address, memory_kind kind) {
    drain_context(current_context());
    allocation **link = &allocations;
    while (*link && ((*link)->address != address || (*link)->kind != kind)) {
        link = &(*link)->next;
    }
    allocation *block = *link;
    REQUIRE(block, CUDA_ERROR_INVALID_VALUE);
    *link = block->next;
    count_bytes(block, -block->bytes);
    if (kind == DEVICE) {
        madvise(block->contents, block->bytes, MADV_REMOVE);
    }
    if (kind == DEVICE || kind == IMPORTED) {
        munmap((void *)address, block->bytes);
    }
    if (kind != REGISTERED) {
        munmap(block->contents, block->bytes);
    }
    free(block);
    return CUDA_SUCCESS;
}

static size_t device_capacity(void) { return (size_t)setting("STAND_IN_MEMORY_MIB", 1024) << 20; }

CUresult cuMemGetInfo(size_t *free_bytes, size_t *total_bytes) {
    ENTER(NEEDS_CONTEXT);
    *total_bytes = device_capacity();
    *free_bytes = *total_bytes - current_context()->allocated_bytes;
    return CUDA_SUCCESS;
}

static CUresult allocate_on_device(CUdeviceptr *address, size_t bytes, bool is_from_pool) {
    REQUIRE(bytes, CUDA_ERROR_INVALID_VALUE);
    REQUIRE(bytes <= device_capacity() - current_context()->allocated_bytes,
            CUDA_ERROR_OUT_OF_MEMORY);
    if (device_file < 0) {
        device_file = memfd_create("stand-in device", MFD_CLOEXEC);
    }
    int64_t offset = device_file_bytes;
    device_file_bytes += (bytes + PAGE - 1) / PAGE * PAGE;
    REQUIRE(ftruncate(device_file, device_file_bytes) == 0, CUDA_ERROR_OUT_OF_MEMORY);
    char *contents = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, device_file, offset);
    REQUIRE(contents != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY);
    allocation *block = add(DEVICE, memset(contents, GARBAGE, bytes), bytes);
    block->file_offset = offset;
    block->is_from_pool = is_from_pool;
    *address = block->address;
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
    ENTER(NEEDS_CONTEXT);
    return allocate_on_device(address, bytes, false);
}

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t bytes, CUstream stream) {
    ENTER(NEEDS_CONTEXT);
    TRY(resolve_stream(&stream));
    return allocate_on_device(address, bytes, true);
}

static CUresult allocate_on_host(void **address, size_t bytes, memory_kind kind) {
    REQUIRE(bytes, CUDA_ERROR_INVALID_VALUE);
    char *contents = map_private(bytes, PROT_READ | PROT_WRITE);
    REQUIRE(contents != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY);
    *address = add(kind, memset(contents, GARBAGE, bytes), bytes)->contents;
    return CUDA_SUCCESS;
}

CUresult cuMemAllocManaged(CUdeviceptr *address, size_t bytes, unsigned flags) {
    ENTER(NEEDS_CONTEXT);
    REQUIRE(flags == CU_MEM_ATTACH_GLOBAL || flags == CU_MEM_ATTACH_HOST, CUDA_ERROR_INVALID_VALUE);
    void *contents;
    TRY(allocate_on_host(&contents, bytes, MANAGED));
    *address = (uintptr_t)contents;
    return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void **address, size_t bytes, unsigned flags) {
    ENTER(NEEDS_CONTEXT);
    REQUIRE(flags < 2 * CU_MEMHOSTALLOC_WRITECOMBINED, CUDA_ERROR_INVALID_VALUE);
    return allocate_on_host(address, bytes, PINNED);
}

CUresult cuMemAllocHost(void **address, size_t bytes) {
    ENTER(NEEDS_CONTEXT);
    return allocate_on_host(address, bytes, PINNED);
}

CUresult cuMemHostRegister(void *address, size_t bytes, unsigned flags) {
    ENTER(NEEDS_CONTEXT);
    REQUIRE(address && bytes && flags < 2 * CU_MEMHOSTREGISTER_READ_ONLY, CUDA_ERROR_INVALID_VALUE);
    REQUIRE(!allocation_at((uintptr_t)address), CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
    add(REGISTERED, address, bytes);
    return CUDA_SUCCESS;
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr *address, void *on_host, unsigned flags) {
    ENTER(NEEDS_CONTEXT);
    allocation *block = allocation_at(*address = (uintptr_t)on_host);
    REQUIRE(!flags && block && block->kind >= PINNED, CUDA_ERROR_INVALID_VALUE);
    return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) {
    ENTER(NEEDS_CONTEXT);
    allocation *block = allocation_at(address);
    return release(address, block && block->kind == MANAGED ? MANAGED : DEVICE);
}

CUresult cuMemFreeHost(void *address) {
    ENTER(NEEDS_CONTEXT);
    return release((uintptr_t)address, PINNED);
}

CUresult cuMemHostUnregister(void *address) {
    ENTER(NEEDS_CONTEXT);
    return release((uintptr_t)address, REGISTERED);
}

CUresult cuMemGetAddressRange(CUdeviceptr *base, size_t *bytes, CUdeviceptr address) {
    ENTER(NEEDS_CONTEXT);
    allocation *block = allocation_at(address);
    REQUIRE(block, CUDA_ERROR_NOT_FOUND);
    if (base) {
        *base = block->address;
    }
    if (bytes) {
        *bytes = block->bytes;
    }
    return CUDA_SUCCESS;
}

/* `block` is NULL for memory that the driver does not know. */
static CUresult read_attribute(void *value, CUpointer_attribute which, const allocation *block) {
    switch (which) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        *(CUcontext *)value = block && !block->is_from_pool ? block->context : NULL;
        return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        *(unsigned *)value = !block                 ? 0
                             : block->kind < PINNED ? CU_MEMORYTYPE_DEVICE
                                                    : CU_MEMORYTYPE_HOST;
        return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
        *(unsigned *)value = block && block->kind == MANAGED;
        return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        *(int *)value = block ? block->context->ordinal : CU_DEVICE_INVALID;
        return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
        *(unsigned long long *)value = block ? block->id : 0;
        return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        *(CUdeviceptr *)value = block ? block->address : 0;
        return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        *(size_t *)value = block ? block->bytes : 0;
        return CUDA_SUCCESS;
    default:
        return CUDA_ERROR_INVALID_VALUE;
    }
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute which, CUdeviceptr address) {
    ENTER(NEEDS_INIT);
    REQUIRE(allocation_at(address), CUDA_ERROR_INVALID_VALUE);
    return read_attribute(value, which, allocation_at(address));
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *which, void **values,
                                CUdeviceptr address) {
    ENTER(NEEDS_INIT);
    for (unsigned i = 0; i < count; i++) {
        TRY(read_attribute(values[i], which[i], allocation_at(address)));
    }
    return CUDA_SUCCESS;
}

CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr address) {
    ENTER(NEEDS_CONTEXT);
    allocation *block = allocation_at(address);
    REQUIRE(block && block->kind == DEVICE && !block->is_from_pool, CUDA_ERROR_INVALID_VALUE);
    REQUIRE(block->context == current_context(), CUDA_ERROR_INVALID_CONTEXT);
    ipc_handle exported = {getpid(), device_file, block->file_offset, block->bytes};
    *handle = (CUipcMemHandle){0};
    memcpy(handle, &exported, sizeof exported);
    return CUDA_SUCCESS;
}

CUresult cuIpcOpenMemHandle(CUdeviceptr *address, CUipcMemHandle handle, unsigned flags) {
    ENTER(NEEDS_CONTEXT);
    ipc_handle exported;
    memcpy(&exported, &handle, sizeof exported);
    REQUIRE(flags == CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS, CUDA_ERROR_INVALID_VALUE);
    REQUIRE(exported.process != getpid(), CUDA_ERROR_INVALID_CONTEXT);
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", exported.process, exported.file);
    int file = open(path, O_RDWR);
    REQUIRE(file >= 0, CUDA_ERROR_INVALID_HANDLE);
    char *contents =
        mmap(NULL, exported.bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, exported.file_offset);
    close(file);
    REQUIRE(contents != MAP_FAILED, CUDA_ERROR_MAP_FAILED);
    *address = add(IMPORTED, contents, exported.bytes)->address;
    return CUDA_SUCCESS;
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address) {
    ENTER(NEEDS_CONTEXT);
    return release(address, IMPORTED);
}
