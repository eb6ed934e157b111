/* Runs kernels for lib.rs, one job after another. All numbers are 64-bit words.
 *
 * A job is: the length of a shared object's path, and the path; the scratch's size; the grid; the number of regions, and
 * each one's size and bytes; the number of arguments, and for each its region (or -1) and its offset (or value).
 * The reply is the kernel's status and the regions' bytes. */

#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

typedef uint32_t Entry(const uint64_t *arguments, const uint32_t *grid, uint64_t first, uint64_t end, char *scratch);

/* Larger than any system's page. */
enum { GUARD = 1 << 16 };

/* Programs run one after another, so a pause has nothing to do. */
uint32_t kernelc_pause(uint64_t count) { return 0; }

static void receive(void *bytes, uint64_t size) {
    if (fread(bytes, 1, size, stdin) != size) exit(0);
}

static uint64_t word(void) {
    uint64_t value;
    receive(&value, sizeof value);
    return value;
}

static uint64_t padded(uint64_t size) { return (size + GUARD - 1) / GUARD * GUARD; }

/* Memory that ends where an inaccessible page starts. */
static char *allocate(uint64_t size) {
    char *start = mmap(NULL, padded(size) + GUARD, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED || mprotect(start + padded(size), GUARD, PROT_NONE)) {
        perror("mmap");
        exit(1);
    }
    return start + padded(size) - size;
}

static void release(char *bytes, uint64_t size) { munmap(bytes + size - padded(size), padded(size) + GUARD); }

static void run_job(void) {
    uint64_t length = word();
    char path[length + 1];
    receive(path, length);
    path[length] = 0;
    void *library = dlopen(path, RTLD_NOW);
    Entry *entry = library ? (Entry *)dlsym(library, "kernelc_entry") : NULL;
    if (!entry) {
        fprintf(stderr, "%s\n", dlerror());
        exit(1);
    }

    uint64_t scratch_size = (word() + 63) / 64 * 64;
    char *scratch = memset(allocate(scratch_size), 0xa5, scratch_size);
    uint32_t grid[3];
    for (int axis = 0; axis < 3; axis++) grid[axis] = word();

    uint64_t region_count = word(), sizes[region_count + 1];
    char *regions[region_count + 1];
    for (uint64_t i = 0; i < region_count; i++) {
        sizes[i] = word();
        regions[i] = allocate(sizes[i]);
        receive(regions[i], sizes[i]);
    }
    uint64_t argument_count = word(), arguments[argument_count + 1];
    for (uint64_t i = 0; i < argument_count; i++) {
        uint64_t region = word();
        arguments[i] = word() + (region < region_count ? (uint64_t)regions[region] : 0);
    }

    uint64_t status = entry(arguments, grid, 0, (uint64_t)grid[0] * grid[1] * grid[2], scratch);
    fwrite(&status, sizeof status, 1, stdout);
    for (uint64_t i = 0; i < region_count; i++) {
        fwrite(regions[i], 1, sizes[i], stdout);
        release(regions[i], sizes[i]);
    }
    fflush(stdout);
    release(scratch, scratch_size);
    dlclose(library);
}

int main(void) {
    for (;;) run_job();
}
