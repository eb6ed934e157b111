/* ---- NVIDIA GPUs, through the driver and in the caller's context. The numbers here are those of cuda.h. ---- */

enum { OLDEST_DRIVER = 12020, RELAXED_CAPTURE = 2, JIT_ERROR_LOG = 5, JIT_ERROR_LOG_BYTES = 6 };
enum { MULTIPROCESSORS = 16, CAPABILITY_MAJOR = 75, CAPABILITY_MINOR = 76, SHARED_BYTES_PER_BLOCK = 97 };
enum { MAX_DYNAMIC_SHARED_BYTES = 8, LAUNCH_COOPERATIVE = 2, LAUNCH_SERIALIZATION = 6, PROMOTE_128_BYTES = 2 };

typedef struct {
    int id, padding;
    union {
        int flag;
        uint64_t room[8];
    } value;
} LaunchAttribute;

typedef struct {
    uint32_t grid[3], block[3], shared_bytes;
    void *stream;
    LaunchAttribute *attributes;
    uint32_t attribute_count;
} LaunchConfig;

typedef struct {
    _Alignas(128) uint64_t opaque[16];
} EncodedMap;

#define DRIVER_FUNCTIONS(F)                                                                              \
    F(cuDriverGetVersion, int *)                                                                         \
    F(cuGetErrorString, int, const char **)                                                              \
    F(cuCtxGetCurrent, void **)                                                                          \
    F(cuCtxGetId, void *, unsigned long long *)                                                          \
    F(cuCtxGetDevice, int *)                                                                             \
    F(cuDeviceGetAttribute, int *, int, int)                                                             \
    F(cuThreadExchangeStreamCaptureMode, int *)                                                          \
    F(cuModuleLoadDataEx, void **, const void *, unsigned, int *, void **)                               \
    F(cuModuleGetFunction, void **, void *, const char *)                                                \
    F(cuModuleUnload, void *)                                                                            \
    F(cuFuncSetAttribute, void *, int, int)                                                              \
    F(cuOccupancyMaxActiveBlocksPerMultiprocessor, int *, void *, int, size_t)                           \
    F(cuOccupancyMaxActiveClusters, int *, void *, const LaunchConfig *)                                 \
    F(cuTensorMapEncodeTiled, EncodedMap *, int, uint32_t, uint64_t, const uint64_t *, const uint64_t *, \
      const uint32_t *, const uint32_t *, int, int, int, int)                                            \
    F(cuLaunchKernelEx, const LaunchConfig *, void *, void **, void **)

static struct {
#define DECLARE(name, ...) int (*name)(__VA_ARGS__);
    DRIVER_FUNCTIONS(DECLARE)
    /* Why there is no driver to use, if there is none. */
    const char *problem;
} driver;

static void open_driver(void) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW), *address;
    int version = 0, missing = 0;
    if (!library) {
        driver.problem = "no NVIDIA driver (libcuda.so.1) is installed";
        return;
    }
#define FIND(name, ...) \
    address = dlsym(library, #name), missing += !address, memcpy(&driver.name, &address, sizeof address);
    DRIVER_FUNCTIONS(FIND)
    if (missing || driver.cuDriverGetVersion(&version) || version < OLDEST_DRIVER)
        driver.problem = "the NVIDIA driver is too old: R535 (CUDA 12.2) or later is needed";
}

static kernelc_status cuda_status(int result, const char *doing, const char *log) {
    const char *text = NULL;
    if (!result) return KERNELC_OK;
    driver.cuGetErrorString(result, &text);
    return fail(KERNELC_CUDA_FAILED, "CUDA error %d (%s) in %s%s%s", result, text ? text : "unknown", doing,
                *log ? "\n" : "", log);
}

#define CUDA(name, ...) cuda_status(driver.name(__VA_ARGS__), #name, "")

/* A context's address may be reused once it is destroyed, but its id is not. */
typedef struct {
    bool is_known;
    unsigned long long context;
    int major, minor, shared_bytes, multiprocessors;
} Gpu;

static _Thread_local Gpu gpu;

/* Makes `gpu` describe the current context. */
static kernelc_status find_gpu(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    Gpu found = {.is_known = true};
    void *context = NULL;
    int device;
    pthread_once(&once, open_driver);
    if (driver.problem) return fail(KERNELC_CUDA_FAILED, "%s", driver.problem);
    if (driver.cuCtxGetCurrent(&context) || !context)
        return fail(KERNELC_CUDA_FAILED,
                    "this thread has no current CUDA context: call cudaSetDevice or cuCtxSetCurrent");
    TRY(CUDA(cuCtxGetId, context, &found.context));
    if (gpu.is_known && gpu.context == found.context) return KERNELC_OK;
    TRY(CUDA(cuCtxGetDevice, &device));
    TRY(CUDA(cuDeviceGetAttribute, &found.major, CAPABILITY_MAJOR, device));
    TRY(CUDA(cuDeviceGetAttribute, &found.minor, CAPABILITY_MINOR, device));
    TRY(CUDA(cuDeviceGetAttribute, &found.shared_bytes, SHARED_BYTES_PER_BLOCK, device));
    TRY(CUDA(cuDeviceGetAttribute, &found.multiprocessors, MULTIPROCESSORS, device));
    gpu = found;
    return KERNELC_OK;
}

static kernelc_status choose_gpu_target(const kernelc_bundle *bundle, const Target **chosen) {
    char name[96];
    TRY(find_gpu());
    uint32_t capability = (uint32_t)(10 * gpu.major + gpu.minor);
    for (const Target *target = bundle->targets; target < bundle->targets + bundle->target_count; target++) {
        bool suits = target->machine == GPU ? target->level <= capability
                                            : target->machine == GPU_EXACTLY && target->level == capability;
        if (suits && target->shared_bytes <= (uint32_t)gpu.shared_bytes &&
            (!*chosen || target->level > (*chosen)->level))
            *chosen = target;
    }
    if (*chosen) return KERNELC_OK;
    snprintf(name, sizeof name, "this GPU (sm_%" PRIu32 ", with %d bytes of shared memory)", capability,
             gpu.shared_bytes);
    return no_code_for(bundle, name);
}

/* How many blocks of a persistent kernel the GPU holds at once. */
static kernelc_status count_resident_blocks(const Variant *variant, Module *module) {
    int each = 0, pairs = 0;
    TRY(CUDA(cuOccupancyMaxActiveBlocksPerMultiprocessor, &each, module->function, (int)variant->threads,
             variant->scratch_bytes));
    uint32_t blocks = module->resident_blocks = (uint32_t)(most(each, 1) * gpu.multiprocessors);
    /* A pair must be on neighbouring multiprocessors, which can leave some unused. */
    LaunchConfig config = {
        {blocks + blocks % 2, 1, 1}, {variant->threads, 1, 1}, variant->scratch_bytes, NULL, NULL, 0};
    if (variant->flags & PAIRED && !driver.cuOccupancyMaxActiveClusters(&pairs, module->function, &config) && pairs > 0)
        module->resident_blocks = 2 * (uint32_t)pairs;
    return KERNELC_OK;
}

/* Loads the cubin, or has the driver compile the PTX if it does not accept that. */
static kernelc_status load_module(const Variant *variant, Module *module) {
    char log[1024] = "";
    int options[] = {JIT_ERROR_LOG, JIT_ERROR_LOG_BYTES};
    void *values[] = {log, (void *)(sizeof log - 1)};
    /* The driver reads it as an ELF file, which must be aligned. */
    void *cubin = variant->binary.size ? malloc(variant->binary.size) : NULL;
    if (cubin) memcpy(cubin, variant->binary.data, variant->binary.size);
    int result = cubin ? driver.cuModuleLoadDataEx(&module->handle, cubin, 0, NULL, NULL) : 1;
    free(cubin);
    if (result) result = driver.cuModuleLoadDataEx(&module->handle, variant->ptx.data, COUNT(options), options, values);
    TRY(cuda_status(result, "cuModuleLoadDataEx", log));
    kernelc_status status = CUDA(cuModuleGetFunction, &module->function, module->handle, variant->symbol);
    if (status == KERNELC_OK && variant->scratch_bytes > 48 << 10)
        status = CUDA(cuFuncSetAttribute, module->function, MAX_DYNAMIC_SHARED_BYTES, (int)variant->scratch_bytes);
    if (status == KERNELC_OK && variant->flags & PERSISTENT) status = count_resident_blocks(variant, module);
    if (status != KERNELC_OK) driver.cuModuleUnload(module->handle);
    return status;
}

/* The variant in `gpu`'s context, if it is there. */
static Module *module_of(const Variant *variant) {
    Module *module = variant->modules;
    while (module && module->context != gpu.context) module = module->next;
    return module;
}

/* The bundle's lock must be held. */
static kernelc_status add_module(kernelc_bundle *bundle, Variant *variant) {
    Module module = {.next = variant->modules, .context = gpu.context};
    /* The stricter modes may forbid loading code while a graph is being captured. */
    int mode = RELAXED_CAPTURE, unchanged = driver.cuThreadExchangeStreamCaptureMode(&mode);
    kernelc_status status = load_module(variant, &module);
    if (!unchanged) driver.cuThreadExchangeStreamCaptureMode(&mode);
    TRY(status);
    Module *kept = allocate(bundle, sizeof module);
    if (!kept) return driver.cuModuleUnload(module.handle), out_of_memory();
    *kept = module;
    variant->modules = kept;
    return KERNELC_OK;
}

static kernelc_status load_on_gpu(kernelc_bundle *bundle, Variant *variant) {
    if (module_of(variant)) return KERNELC_OK;
    pthread_mutex_lock(&bundle->lock);
    kernelc_status status = module_of(variant) ? KERNELC_OK : add_module(bundle, variant);
    pthread_mutex_unlock(&bundle->lock);
    return status;
}

/* False if TMA cannot describe the tensor. Sanitizers report the driver's refusals, so it sees only what is legal. */
static bool encode_map(const TensorMap *map, const Evaluation *e, EncodedMap *encoded) {
    static const uint32_t every_element[MAX_MAP_RANK] = {1, 1, 1, 1, 1};
    uint64_t base = bits_at(e, map->base), extents[MAX_MAP_RANK], strides[MAX_MAP_RANK] = {0};
    bool legal = base && base % 16 == 0;
    for (uint32_t axis = 0; axis < map->rank; axis++) {
        extents[axis] = bits_at(e, map->extents[axis]);
        if (axis + 1 < map->rank) strides[axis] = bits_at(e, map->strides[axis]);
        legal = legal && extents[axis] - 1 < 1ull << 32 && strides[axis] % 16 == 0 && strides[axis] < 1ull << 40;
    }
    int type = map->element_bytes == 8 ? 4 : (int)map->element_bytes / 2;
    int swizzle = map->swizzle_bytes == 128 ? 3 : (int)map->swizzle_bytes / 32;
    return legal && !driver.cuTensorMapEncodeTiled(encoded, type, map->rank, base, extents, strides, map->tile,
                                                   every_element, 0, swizzle, PROMOTE_128_BYTES, 0);
}

static kernelc_status launch_on_gpu(const Variant *variant, void *stream, uint32_t *grid, uint64_t *arguments,
                                    uint32_t count, EncodedMap *maps) {
    const Module *module = module_of(variant);
    LaunchAttribute attributes[2];
    LaunchConfig config = {
        {grid[0], grid[1], grid[2]}, {variant->threads, 1, 1}, variant->scratch_bytes, stream, attributes, 0};
    /* The driver copies each parameter's own size from its address: the low bytes. */
    void *parameters[MAX_ARGUMENTS + MAX_TENSOR_MAPS + 3], **next = parameters;
    for (uint32_t index = 0; index < count; index++) *next++ = &arguments[index];
    for (uint32_t index = 0; index < variant->map_count; index++) *next++ = &maps[index];
    if (variant->flags & PERSISTENT) {
        /* Each block runs many programs, and is told the grid. Paired blocks come in even numbers. */
        uint32_t together = variant->flags & PAIRED ? 2 : 1;
        uint64_t groups = ((uint64_t)grid[0] * grid[1] * grid[2] + together - 1) / together;
        for (int axis = 0; axis < 3; axis++) *next++ = &grid[axis], config.grid[axis] = 1;
        config.grid[0] = (uint32_t)least(groups, most(module->resident_blocks / together, 1)) * together;
    }
    if (variant->flags & COOPERATIVE)
        attributes[config.attribute_count++] = (LaunchAttribute){LAUNCH_COOPERATIVE, 0, {1}};
    if (variant->flags & DEPENDENT_LAUNCH)
        attributes[config.attribute_count++] = (LaunchAttribute){LAUNCH_SERIALIZATION, 0, {1}};
    return CUDA(cuLaunchKernelEx, &config, module->function, parameters, NULL);
}
