#include <math.h>
#include <stddef.h>

/* One pass, rescaling the running sum whenever the maximum grows. */
static float one_row(const float *x, size_t n, int skip_masked) {
    float top = -INFINITY, total = 0;
    for (size_t i = 0; i < n; i++) {
        /* Without this, a row that begins with a mask computes -inf - -inf, which is NaN. */
        if (skip_masked && x[i] == -INFINITY) continue;
        if (x[i] > top) {
            total = total * expf(top - x[i]) + 1;
            top = x[i];
        } else {
            total += expf(x[i] - top);
        }
    }
    return top + logf(total);
}

void faulty(const float *x, float *out, size_t rows, size_t n) {
    for (size_t row = 0; row < rows; row++) out[row] = one_row(x + row * n, n, 0);
}

void fixed(const float *x, float *out, size_t rows, size_t n) {
    for (size_t row = 0; row < rows; row++) out[row] = one_row(x + row * n, n, 1);
}
