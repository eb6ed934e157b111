/* The C side of exported.py: `exported DIRECTORY M N K`. It multiplies the matrices in the directory, in a CUDA context
 * and stream of its own. Then for each number on its input it times that many launches. */

#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "matmul.h"

/* From cuda.h, so that only the driver is needed. */
int cuInit(unsigned), cuDeviceGet(int *, int), cuCtxCreate_v2(void **, unsigned, int), cuCtxSynchronize(void);
int cuStreamCreate(void **, unsigned), cuMemAlloc_v2(void **, size_t);
int cuMemcpyHtoD_v2(void *, const void *, size_t), cuMemcpyDtoH_v2(void *, const void *, size_t);
int cuEventCreate(void **, unsigned), cuEventRecord(void *, void *), cuEventElapsedTime(float *, void *, void *);

#define CHECK(call) ((call) ? fprintf(stderr, "%s failed: %s\n", #call, kernelc_error()), exit(1) : (void)0)

static void *upload(const char *path, size_t bytes) {
    void *host = malloc(bytes), *device;
    FILE *file = fopen(path, "rb");
    CHECK(!host || !file || fread(host, 1, bytes, file) != bytes || fclose(file));
    CHECK(cuMemAlloc_v2(&device, bytes) || cuMemcpyHtoD_v2(device, host, bytes) || cuCtxSynchronize());
    free(host);
    return device;
}

static void download(const char *path, const void *device, size_t bytes) {
    void *host = malloc(bytes);
    FILE *file = fopen(path, "wb");
    CHECK(!host || !file || cuCtxSynchronize() || cuMemcpyDtoH_v2(host, device, bytes));
    CHECK(fwrite(host, 1, bytes, file) != bytes || fclose(file));
    free(host);
}

static double microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

int main(int argc, char **argv) {
    void *context, *stream, *start, *end, *out;
    kernelc_bundle *bundle;
    int device, launches;
    CHECK(argc != 5 || chdir(argv[1]));
    int M = atoi(argv[2]), N = atoi(argv[3]), K = atoi(argv[4]);
    CHECK(cuInit(0) || cuDeviceGet(&device, 0) || cuCtxCreate_v2(&context, 0, device) || cuStreamCreate(&stream, 1));
    CHECK(cuEventCreate(&start, 0) || cuEventCreate(&end, 0) || cuMemAlloc_v2(&out, 2ul * M * N));
    void *a = upload("a.bin", 2ul * M * K), *b = upload("b.bin", 2ul * K * N);

    CHECK(kernelc_open("matmul.kcb", &bundle));
    CHECK(matmul_launch(bundle, kernelc_cuda(stream), a, b, out, M, N, K, K, 1, N, 1));
    download("out.bin", out, 2ul * M * N);
    printf("%s\n", kernelc_last_variant());

    while (fflush(stdout), scanf("%d", &launches) == 1) {
        float milliseconds;
        double began = microseconds();
        /* The first launch keeps the GPU busy while the rest are queued. */
        for (int launch = 0; launch <= launches; launch++) {
            CHECK(matmul_launch(bundle, kernelc_cuda(stream), a, b, out, M, N, K, K, 1, N, 1));
            if (!launch) CHECK(cuEventRecord(start, stream));
        }
        double queueing = (microseconds() - began) / (launches + 1);
        CHECK(cuEventRecord(end, stream) || cuCtxSynchronize() || cuEventElapsedTime(&milliseconds, start, end));
        printf("%f %f\n", milliseconds * 1e3 / launches, queueing);
    }
    kernelc_close(bundle);
}
