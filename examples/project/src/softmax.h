#pragma once

#include <cstddef>

// The softmax of each row of a dense matrix.
extern "C" void softmax_float32(const float* x, float* y, std::size_t rows, std::size_t n);
extern "C" void softmax_float64(const double* x, double* y, std::size_t rows, std::size_t n);
