/* Launches the softmax of examples/02_softmax.py on the CPU, with neither Python nor LLVM.
 *
 *     python -m kernelc compile examples/02_softmax.py:softmax_kernel -s '*fp32, *fp32, i32, i32' -D BLOCK=1024 \
 *         -o out/softmax.kcb
 *     cc -O2 -Iout examples/export/softmax.c out/kernelc.c -o out/softmax -pthread -ldl -lm
 *     out/softmax out/softmax.kcb
 */

#include <math.h>
#include <stdio.h>

#include "softmax.h"

enum { ROWS = 500, COLUMNS = 781 };
_Static_assert(COLUMNS <= SOFTMAX_BLOCK, "a row must fit in a block");

static float scores[ROWS][COLUMNS], weights[ROWS][COLUMNS];

int main(int argc, char **argv) {
    for (int row = 0; row < ROWS; row++)
        for (int column = 0; column < COLUMNS; column++) scores[row][column] = 5 * sinf(row * COLUMNS + column);

    kernelc_bundle *bundle;
    if (kernelc_open(argc > 1 ? argv[1] : "softmax.kcb", &bundle) ||
        softmax_launch(bundle, kernelc_host(), ROWS, 1, 1, scores[0], weights[0], COLUMNS, COLUMNS)) {
        fprintf(stderr, "%s\n", kernelc_error());
        return 1;
    }
    kernelc_close(bundle);

    for (int row = 0; row < ROWS; row++) {
        double total = 0;
        for (int column = 0; column < COLUMNS; column++) total += exp(scores[row][column]);
        for (int column = 0; column < COLUMNS; column++) {
            if (fabs(weights[row][column] * total / exp(scores[row][column]) - 1) < 1e-5) continue;
            fprintf(stderr, "row %d, column %d is wrong\n", row, column);
            return 1;
        }
    }
    printf("softmax is right, with the code for %s\n", kernelc_last_variant());
}
