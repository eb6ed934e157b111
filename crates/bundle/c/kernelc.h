/* Launches kernels from bundles that `python -m kernelc compile` wrote. It needs neither Python nor LLVM, and no CUDA
 * header or library at build time: the driver is opened at the first GPU launch.
 *
 *     cc program.c kernelc.c -pthread -ldl -lm
 *
 * A bundle holds machine code, so open only those that you would link. Threads may share an open bundle. */

#ifndef KERNELC_H
#define KERNELC_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The newest version of the bundle format that this runtime reads. It reads all earlier ones too. */
#define KERNELC_BUNDLE_VERSION 1

typedef struct kernelc_bundle kernelc_bundle;

/* After anything but KERNELC_OK, `kernelc_error` gives the cause. Later releases may add values. */
typedef enum {
    KERNELC_OK = 0,
    KERNELC_UNREADABLE = 1,       /* The file cannot be read. */
    KERNELC_DAMAGED = 2,          /* It is no bundle, or is cut short or altered. */
    KERNELC_TOO_NEW = 3,          /* It is in a later format. */
    KERNELC_WRONG_TARGET = 4,     /* It has no code for this processor or GPU. */
    KERNELC_BAD_ARGUMENT = 5,     /* The arguments or the grid are refused. Nothing ran. */
    KERNELC_CUDA_FAILED = 6,      /* The driver is missing, or reported an error. */
    KERNELC_ASSERTION_FAILED = 7, /* The kernel stopped itself on the CPU. */
    KERNELC_OUT_OF_MEMORY = 8
} kernelc_status;

/* Where a launch goes. Make one with `kernelc_host` or `kernelc_cuda`. */
typedef struct {
    int is_cuda;
    void *stream;
} kernelc_queue;

/* The CPU's cores, or OMP_NUM_THREADS of them. A launch returns when the kernel has finished. */
static inline kernelc_queue kernelc_host(void) {
    kernelc_queue queue = {0, NULL};
    return queue;
}

/* A CUstream or cudaStream_t of the calling thread's current context. A launch returns once the kernel is queued. */
static inline kernelc_queue kernelc_cuda(void *stream) {
    kernelc_queue queue = {1, stream};
    return queue;
}

/* Read and check a bundle. Neither runs any of it or starts the driver. `bytes` is copied. */
kernelc_status kernelc_open(const char *path, kernelc_bundle **bundle);
kernelc_status kernelc_open_memory(const void *bytes, size_t size, kernelc_bundle **bundle);

/* Frees a bundle, or does nothing for NULL. Its launches must have finished, and no CUDA graph may replay them. Its
 * code is unloaded from the current context, and stays in other contexts until they are destroyed. */
void kernelc_close(kernelc_bundle *bundle);

/* Loads all of the bundle's code for this processor or the current context. Otherwise launches load it as needed. */
kernelc_status kernelc_load(kernelc_bundle *bundle, kernelc_queue queue);

/* What the function in a bundle's own header calls. Each argument is an address, or a scalar's bits extended with
 * zeros. `grid` has three extents, or is NULL if the bundle computes its grid. */
kernelc_status kernelc_launch(kernelc_bundle *bundle, kernelc_queue queue, const uint32_t *grid,
                              const uint64_t *arguments, size_t count);

/* Refuses a bundle whose parameters, constants or grid are not those that a header was written for. */
kernelc_status kernelc_expect(const kernelc_bundle *bundle, uint64_t interface_id);

/* The bytes that the tensor at `index` spans for these arguments, whose addresses are ignored. Only a parameter with
 * a shape has an answer. */
kernelc_status kernelc_tensor_bytes(const kernelc_bundle *bundle, size_t index, const uint64_t *arguments, size_t count,
                                    uint64_t *bytes);

typedef struct {
    const char *name;
    const char *type; /* Such as "i32" or "*fp16". */
    int is_written;   /* The kernel may write through it. */
    int has_shape;    /* `kernelc_tensor_bytes` knows its size. */
} kernelc_parameter;

/* What these give lives as long as the bundle. An index past the last gives NULL. */
const char *kernelc_name(const kernelc_bundle *bundle);
const kernelc_parameter *kernelc_parameter_at(const kernelc_bundle *bundle, size_t index);
const char *kernelc_target_at(const kernelc_bundle *bundle, size_t index);
int kernelc_takes_grid(const kernelc_bundle *bundle);

/* The cause of this thread's latest failure. */
const char *kernelc_error(void);

/* The target and assumptions of the code that this thread launched last; at first, "". */
const char *kernelc_last_variant(void);

#ifdef __cplusplus
}
#endif

#endif
