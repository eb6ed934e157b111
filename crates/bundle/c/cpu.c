/* ---- The CPU: choosing a target, mapping its code, and launching it. ---- */

#if defined(__x86_64__)
#include <cpuid.h>

static uint32_t host_level;
enum { HOST_MACHINE = X86_64 };

static bool has_all(unsigned found, unsigned wanted) { return (found & wanted) == wanted; }

/* The levels are the psABI's. A register set counts only if the system saves it. */
static void describe_host(void) {
    unsigned unused, basic = 0, extended = 0, structured = 0, saved = 0;
    __get_cpuid(1, &unused, &unused, &basic, &unused);
    __get_cpuid(0x80000001, &unused, &unused, &extended, &unused);
    __get_cpuid_count(7, 0, &unused, &structured, &unused, &unused);
    if (basic & bit_OSXSAVE) __asm__("xgetbv" : "=a"(saved), "=d"(unused) : "c"(0));
    bool v2 = has_all(basic, bit_SSE3 | bit_SSSE3 | bit_SSE4_1 | bit_SSE4_2 | bit_POPCNT | bit_CMPXCHG16B) &&
              has_all(extended, bit_LAHF_LM);
    bool v3 = v2 && has_all(basic, bit_AVX | bit_FMA | bit_F16C | bit_MOVBE) && has_all(extended, bit_LZCNT) &&
              has_all(structured, bit_AVX2 | bit_BMI | bit_BMI2) && has_all(saved, 0x6);
    bool v4 = v3 && has_all(structured, bit_AVX512F | bit_AVX512BW | bit_AVX512CD | bit_AVX512DQ | bit_AVX512VL) &&
              has_all(saved, 0xe6);
    host_level = 1u + v2 + v3 + v4;
}
#elif defined(__aarch64__)
static uint32_t host_level;
enum { HOST_MACHINE = AARCH64 };

static void describe_host(void) { host_level = 1; }
#else
#error "kernelc runs on x86-64 and AArch64"
#endif

static void start_host(void) {
    describe_host();
    prepare_threads();
}

static kernelc_status choose_cpu_target(const kernelc_bundle *bundle, const Target **chosen) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    char name[64] = "this processor (aarch64)";
    pthread_once(&once, start_host);
    for (const Target *target = bundle->targets; target < bundle->targets + bundle->target_count; target++)
        if (target->machine == HOST_MACHINE && target->level <= host_level &&
            (!*chosen || target->level > (*chosen)->level))
            *chosen = target;
    if (*chosen) return KERNELC_OK;
    if ((int)HOST_MACHINE == X86_64) snprintf(name, sizeof name, "this processor (x86-64-v%" PRIu32 ")", host_level);
    return no_code_for(bundle, name);
}

/* The bundle's lock must be held. */
static kernelc_status map_image(Variant *variant) {
    if (variant->image) return KERNELC_OK;
    char *image = mmap(NULL, variant->binary.size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (image == MAP_FAILED) return out_of_memory();
    memcpy(image, variant->binary.data, variant->binary.size);
    kernelc_status status = KERNELC_OK;
    /* It stays open, and brings libc's symbols with it. */
    void *libm = variant->import_count ? dlopen("libm.so.6", RTLD_NOW) : NULL;
    for (uint32_t index = 0; index < variant->import_count && status == KERNELC_OK; index++) {
        const char *name = variant->imports[index];
        bool is_pause = !strcmp(name, "kernelc_pause");
        uintptr_t address = is_pause ? (uintptr_t)pause_program : (uintptr_t)dlsym(libm ? libm : RTLD_DEFAULT, name);
        variant->waits |= is_pause;
        if (!address) status = fail(KERNELC_WRONG_TARGET, "this system's C library has no %s", name);
        memcpy(image + index * sizeof address, &address, sizeof address);
    }
    if (status == KERNELC_OK && mprotect(image, variant->binary.size, PROT_READ | PROT_EXEC))
        status = fail(KERNELC_WRONG_TARGET, "this process may not map code: %s", strerror(errno));
    if (status != KERNELC_OK) return munmap(image, variant->binary.size), status;
    __builtin___clear_cache(image, image + variant->binary.size);
    variant->image = image;
    return KERNELC_OK;
}

static kernelc_status load_on_cpu(kernelc_bundle *bundle, Variant *variant) {
    if (variant->image) return KERNELC_OK;
    pthread_mutex_lock(&bundle->lock);
    kernelc_status status = map_image(variant);
    pthread_mutex_unlock(&bundle->lock);
    return status;
}

static uint64_t picoseconds_each(const Job *job) {
    return (uint64_t)most((Wide)job->busy_nanoseconds * 1000 / most(job->next, 1), 1);
}

static kernelc_status launch_on_cpu(Variant *variant, const uint32_t *grid, const uint64_t *arguments) {
    Job job = {.arguments = arguments, .grid = grid, .scratch_bytes = variant->scratch_bytes, .least_claim = 1};
    job.entry = (CpuEntry)(uintptr_t)(variant->image + variant->entry_offset);
    job.count = (uint64_t)grid[0] * grid[1] * grid[2];
    job.waits = variant->waits, job.hired_at = NEVER;
    uint64_t each = variant->picoseconds, worth_sharing = SHARED_NANOSECONDS * 1000ull / job.count;
    if (each && each < worth_sharing) {
        /* These arguments may ask for far more work than the last ones did, so try a sample first. */
        work(&job, (job.count + 15) / 16, 1, false);
        each = picoseconds_each(&job);
    }
    if (each) job.least_claim = CLAIM_PICOSECONDS / each + 1;
    if (thread_count > 1 && job.count - job.next > 1 && (!each || each >= worth_sharing)) share(&job);
    else work(&job, job.count, 1, false);
    while (job.extra_threads) sleep_for(20);
    variant->picoseconds = picoseconds_each(&job);
    if (!job.outcome) return KERNELC_OK;
    if (job.outcome == NO_SCRATCH) return out_of_memory();
    bool is_listed = job.outcome <= variant->assertion_count;
    return fail(KERNELC_ASSERTION_FAILED, "%s", is_listed ? variant->assertions[job.outcome - 1] : "assertion failed");
}
