#pragma once

#include <cstddef>

// The softmax of each row of a dense matrix. Returns 0 if no type has elements of this size.
extern "C" int softmax_kernel(std::size_t size, const void* x, void* y, std::size_t rows,
                              std::size_t n);
