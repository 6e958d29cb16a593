#include "softmax.h"

#include <algorithm>
#include <cmath>

#include "registry.h"

template <typename T>
static void softmax(const T* x, T* y, std::size_t rows, std::size_t n) {
  if (n == 0) return;
  for (std::size_t row = 0; row < rows; ++row, x += n, y += n) {
    // Shifting by the maximum keeps exp finite, and cancels in the quotient.
    const T shift = *std::max_element(x, x + n);
    double total = 0;
    for (std::size_t i = 0; i < n; ++i) {
      y[i] = std::exp(x[i] - shift);
      total += y[i];
    }
    for (std::size_t i = 0; i < n; ++i) y[i] /= total;
  }
}

PD_REGISTER_KERNEL(softmax, CPU, ALL_LAYOUT, softmax, float, double) {}
