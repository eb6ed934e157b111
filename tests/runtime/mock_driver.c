/* A stand-in for libcuda.so.1 with three cards. It runs nothing: it checks how it is called, and records launches. */

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OK = 0, INVALID_VALUE = 1, INVALID_CONTEXT = 201, NO_BINARY = 209, INVALID_HANDLE = 400 };

static const int capabilities[] = {90, 86, 75}, shared_limits[] = {232448, 101376, 65536};

typedef struct { intptr_t context; int is_cubin, shared_limit; uint64_t digest; } Function;

struct {
    uint64_t launches, device, grid[3], threads, shared, stream, is_cubin, attribute, loads, encodings, params[20];
} record;
/* Sums of all that decides what ran: the latest launch's code, and the tensor maps since the tests last cleared it. */
uint64_t code_digest, map_digest, unloads;
/* Set by the tests. */
uint64_t param_count, pinned_address, refuse_cubins, refuse_tensor_maps;

/* A context is its device's index plus one. */
static __thread intptr_t contexts[8];
static __thread int depth, capture_mode;

int cuDriverGetVersion(int *version) { *version = atoi(getenv("MOCK_CUDA_VERSION")); return OK; }
int cuInit(unsigned flags) { return OK; }
int cuGetErrorName(int error, const char **text) { *text = "MOCK_ERROR"; return OK; }
int cuGetErrorString(int error, const char **text) { static char b[32]; sprintf(b, "error %d", error); *text = b; return OK; }
int cuDeviceGetCount(int *count) { *count = 3; return OK; }
int cuDeviceGet(int *device, int index) { *device = index; return OK; }
int cuDeviceGetName(char *name, int size, int device) { snprintf(name, size, "Mock %d", device); return OK; }
int cuDevicePrimaryCtxRetain(intptr_t *context, int device) { *context = device + 1; return OK; }
int cuCtxGetCurrent(intptr_t *context) { *context = contexts[depth]; return OK; }
int cuCtxPushCurrent_v2(intptr_t context) { contexts[++depth] = context; return OK; }
int cuCtxPopCurrent_v2(intptr_t *context) { *context = contexts[depth--]; return OK; }
int cuCtxGetId(intptr_t context, uint64_t *id) { *id = context; return context ? OK : INVALID_CONTEXT; }
int cuCtxGetDevice(int *device) { *device = contexts[depth] - 1; return contexts[depth] ? OK : INVALID_CONTEXT; }
int cuCtxSynchronize(void) { return contexts[depth] ? OK : INVALID_CONTEXT; }
int cuThreadExchangeStreamCaptureMode(int *mode) { int old = capture_mode; capture_mode = *mode; *mode = old; return OK; }

int cuDeviceGetAttribute(int *value, int which, int device) {
    int capability = capabilities[device];
    *value = which == 75 ? capability / 10 : which == 76 ? capability % 10 : which == 97 ? shared_limits[device] : 100;
    return OK;
}

int cuPointerGetAttribute(uint64_t *value, int which, uint64_t address) {
    if (!contexts[depth]) return INVALID_CONTEXT;
    *value = address + 4096;
    return which == 3 && address == pinned_address ? OK : INVALID_VALUE;
}

static void mix(uint64_t *digest, const void *bytes, size_t size) {
    while (size--) *digest = *digest * 1099511628211 + *(const unsigned char *)bytes++;
}

int cuModuleLoadDataEx(Function **module, const char *image, unsigned count, int *options, void **values) {
    int is_cubin = !memcmp(image, "\177ELF", 4);
    if (!contexts[depth] || capture_mode != 2) return INVALID_CONTEXT;
    if (is_cubin ? refuse_cubins : !strstr(image, ".entry")) return NO_BINARY;
    *module = malloc(sizeof(Function));
    **module = (Function){contexts[depth], is_cubin, 48 << 10};
    if (!is_cubin) mix(&(*module)->digest, image, strlen(image));
    record.loads++;
    return OK;
}

int cuModuleUnload(Function *module) { return module->context == contexts[depth] ? unloads++, OK : INVALID_HANDLE; }
int cuModuleGetFunction(Function **function, Function *module, const char *name) { *function = module; return OK; }
int cuFuncGetAttribute(int *value, int which, Function *function) { *value = which == 0 ? 1024 : which == 4 ? 33 : 0; return OK; }

int cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, Function *function, int threads, size_t shared) {
    *blocks = 1;
    return function->context == contexts[depth] ? OK : INVALID_HANDLE;
}

int cuOccupancyMaxActiveClusters(int *clusters, Function *function, void *config) { *clusters = 48; return OK; }

int cuFuncSetAttribute(Function *function, int which, int value) {
    function->shared_limit = value;
    return which == 8 && value <= shared_limits[function->context - 1] ? OK : INVALID_VALUE;
}

int cuTensorMapEncodeTiled(uint64_t *map, int type, unsigned rank, uint64_t base, uint64_t *extents, uint64_t *strides,
                           unsigned *tile, unsigned *steps, int interleave, int swizzle, int promotion, int fill) {
    if (!contexts[depth] || (uintptr_t)map % 64 || refuse_tensor_maps) return INVALID_VALUE;
    map[0] = base;
    uint64_t settings[] = {type, rank, base, interleave, swizzle, promotion, fill};
    mix(&map_digest, settings, sizeof settings), mix(&map_digest, extents, 8 * rank);
    mix(&map_digest, strides, 8 * rank - 8);
    mix(&map_digest, tile, 4 * rank), mix(&map_digest, steps, 4 * rank);
    record.encodings++;
    return OK;
}

/* Workspaces. While `capture` is not zero, every stream is being captured into the graph of that number. */
uint64_t capture, allocations, refuse_memory;
static struct { void (*destroy)(void *); void *data; uint64_t graph; } objects[64];
static int object_count;

int cuStreamGetId(uint64_t stream, uint64_t *id) { *id = stream; return capture ? INVALID_VALUE : OK; }
int cuStreamCreate(uint64_t *stream, unsigned flags) { *stream = 1000; return flags == 1 ? OK : INVALID_VALUE; }
int cuStreamSynchronize(uint64_t stream) { return stream == 1000 && capture_mode == 2 ? OK : INVALID_VALUE; }
int cuStreamDestroy_v2(uint64_t stream) { return stream == 1000 ? OK : INVALID_HANDLE; }
int cuMemsetD8Async(uint64_t at, unsigned char byte, size_t size, uint64_t stream) { return stream == 1000 ? OK : INVALID_VALUE; }

int cuMemAlloc_v2(uint64_t *address, size_t size) {
    *address = ++allocations << 40;
    return capture_mode == 2 && !refuse_memory ? OK : INVALID_VALUE;
}

int cuStreamGetCaptureInfo_v2(uint64_t stream, int *status, uint64_t *id, uint64_t *graph, void *nodes, size_t *count) {
    *status = capture != 0, *id = *graph = capture;
    return OK;
}

int cuUserObjectCreate(uint64_t *object, void *data, void (*destroy)(void *), unsigned count, unsigned flags) {
    *object = object_count++, objects[*object].destroy = destroy, objects[*object].data = data;
    return OK;
}

int cuGraphRetainUserObject(uint64_t graph, uint64_t object, unsigned count, unsigned flags) {
    objects[object].graph = graph;
    return OK;
}

void destroy_graph(uint64_t graph) {
    for (int index = 0; index < object_count; index++)
        if (objects[index].graph == graph) objects[index].destroy(objects[index].data);
}

int cuLaunchKernel(Function *function, unsigned x, unsigned y, unsigned z, unsigned threads, unsigned threads_y,
                   unsigned threads_z, unsigned shared, uint64_t stream, uint64_t **params, void **extra) {
    if (function->context != contexts[depth] || capture_mode) return INVALID_HANDLE;
    if (shared > function->shared_limit || threads_y * threads_z != 1) return INVALID_VALUE;
    record.launches++, record.device = function->context - 1, record.is_cubin = function->is_cubin;
    code_digest = function->digest;
    record.grid[0] = x, record.grid[1] = y, record.grid[2] = z;
    record.threads = threads, record.shared = shared, record.stream = stream, record.attribute = 0;
    for (uint64_t index = 0; index < param_count; index++) record.params[index] = *params[index];
    return OK;
}

typedef struct { unsigned grid[3], block[3], shared; uint64_t stream; int *attributes; unsigned count; } Config;

int cuLaunchKernelEx(const Config *c, Function *function, uint64_t **params, void **extra) {
    int status = cuLaunchKernel(function, c->grid[0], c->grid[1], c->grid[2], c->block[0], c->block[1], c->block[2],
                                c->shared, c->stream, params, extra);
    if (c->count == 1 && c->attributes[2] == 1) record.attribute = c->attributes[0];
    return status;
}
