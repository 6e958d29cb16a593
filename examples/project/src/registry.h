#pragma once

#include <cstddef>

template <typename... Types, typename Call>
bool dispatch(std::size_t size, Call call) {
  return ((sizeof(Types) == size && (call(Types{}), true)) || ...);
}

// Exports NAME_kernel for the listed types. It has the form of Paddle's macro, which opvet reads.
#define PD_REGISTER_KERNEL(name, backend, layout, kernel, ...)                             \
  extern "C" int name##_kernel(std::size_t size, const void* x, void* y, std::size_t rows, \
                               std::size_t n) {                                            \
    return dispatch<__VA_ARGS__>(size, [&](auto zero) {                                    \
      using T = decltype(zero);                                                            \
      kernel(static_cast<const T*>(x), static_cast<T*>(y), rows, n);                       \
    });                                                                                    \
  }                                                                                        \
  [[maybe_unused]] static void name##_options()
