/* kernelc's runtime for bundles: C11 for GCC or Clang, on 64-bit little-endian Linux. See kernelc.h. */

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

#include "kernelc.h"

#include <dlfcn.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define TRY(call)                              \
    do {                                       \
        kernelc_status tried = (call);         \
        if (tried != KERNELC_OK) return tried; \
    } while (0)

enum { MAX_ARGUMENTS = 512, MAX_TENSOR_MAPS = 32, MAX_MAP_RANK = 5, MAX_IMPORTS = 4096 };

/* Inside the bundle's bytes, and followed there by a NUL. */
typedef struct {
    const char *data;
    uint32_t size;
} Bytes;

/* One step of a program. Its operands are earlier nodes unless its op says otherwise. */
typedef struct {
    uint8_t op, width, operand_width;
    uint32_t a, b, c;
} Node;

/* Computes numbers from a launch's arguments and grid, and stops at the first requirement that they do not meet. */
typedef struct {
    uint32_t node_count;
    Node *nodes;
} Program;

/* A TMA descriptor. `base`, `extents` and `strides` are nodes of its variant's program. */
typedef struct {
    uint32_t element_bytes, swizzle_bytes, rank, base;
    uint32_t extents[MAX_MAP_RANK], strides[MAX_MAP_RANK], tile[MAX_MAP_RANK];
} TensorMap;

enum { PERSISTENT = 1, PAIRED = 2, COOPERATIVE = 4, DEPENDENT_LAUNCH = 8 };

typedef uint32_t (*CpuEntry)(const uint64_t *arguments, const uint32_t *grid, uint64_t first, uint64_t end,
                             void *scratch);

/* A variant in one CUDA context. */
typedef struct Module {
    struct Module *next;
    unsigned long long context;
    void *handle, *function;
    uint32_t resident_blocks;
} Module;

/* Code that is right for the launches that meet its program's requirements. */
typedef struct {
    const char *description, *symbol;
    Program program;
    uint32_t threads, scratch_bytes, flags, map_count, assertion_count, import_count, entry_offset;
    TensorMap *maps;
    const char **assertions, **imports;
    /* A cubin, or a CPU image that starts with a slot for each import's address. */
    Bytes binary, ptx;

    /* These are set under the bundle's lock, and read without it. */
    _Atomic(char *) image;
    /* The image's programs may wait for each other. */
    bool waits;
    _Atomic(Module *) modules;
    /* What one program took in the last CPU launch, or 0. */
    _Atomic uint64_t picoseconds;
} Variant;

/* One step's code for one target, most specialised first. */
typedef struct {
    uint32_t variant_count;
    Variant *variants;
} Choice;

enum { X86_64, AARCH64, GPU, GPU_EXACTLY, MACHINE_COUNT };

typedef struct {
    const char *name;
    /* `level` is that of x86-64, or a compute capability. `shared_bytes` is the most that a variant uses. */
    uint32_t machine, level, shared_bytes;
    Choice *steps;
} Target;

/* One kernel's launch. `arguments` are positions among the call's, and `grid` nodes of its program. */
typedef struct {
    uint32_t argument_count, *arguments, grid[3];
} Step;

typedef struct {
    kernelc_parameter about;
    uint32_t width;
    /* Its last node is the tensor's bytes. */
    Program size;
} Parameter;

/* Precedes each allocation that a bundle owns. */
typedef union Owned {
    union Owned *next;
    max_align_t alignment;
} Owned;

struct kernelc_bundle {
    Owned *owned;
    pthread_mutex_t lock;
    const char *name;
    uint64_t interface_id;
    uint32_t takes_grid, parameter_count, message_count, step_count, target_count;
    Parameter *parameters;
    /* What to say for each of `program`'s requirements. */
    const char **messages;
    Program program;
    Step *steps;
    Target *targets;
};

static _Thread_local char last_error[2048], last_variant[512];

__attribute__((format(printf, 2, 3))) static kernelc_status fail(kernelc_status status, const char *format, ...) {
    va_list values;
    va_start(values, format);
    vsnprintf(last_error, sizeof last_error, format, values);
    va_end(values);
    return status;
}

static kernelc_status out_of_memory(void) { return fail(KERNELC_OUT_OF_MEMORY, "out of memory"); }

static kernelc_status no_code_for(const kernelc_bundle *bundle, const char *machine) {
    char list[512] = "";
    for (size_t index = 0, used = 0; index < bundle->target_count; index++, used = strlen(list))
        snprintf(list + used, sizeof list - used, "%s%s", index ? ", " : "", bundle->targets[index].name);
    return fail(KERNELC_WRONG_TARGET, "%s was compiled for %s, and cannot run on %s", bundle->name, list, machine);
}

const char *kernelc_error(void) { return last_error; }
const char *kernelc_last_variant(void) { return last_variant; }
const char *kernelc_name(const kernelc_bundle *bundle) { return bundle->name; }
int kernelc_takes_grid(const kernelc_bundle *bundle) { return bundle->takes_grid != 0; }

const kernelc_parameter *kernelc_parameter_at(const kernelc_bundle *bundle, size_t index) {
    return index < bundle->parameter_count ? &bundle->parameters[index].about : NULL;
}

const char *kernelc_target_at(const kernelc_bundle *bundle, size_t index) {
    return index < bundle->target_count ? bundle->targets[index].name : NULL;
}
