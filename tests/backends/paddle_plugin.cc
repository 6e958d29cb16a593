// A plug-in device, on the runtime that Paddle ships for tests. Its exp is sound, its tanh is
// wrong above 3, and it has no other kernel.
#include <cmath>
#include <cstring>
#include <string>
#include <vector>

#include "paddle/phi/backends/custom/fake_cpu_device.h"
#include "paddle/phi/capi/all.h"

void InitPlugin(CustomRuntimeParams *params) {
  global_free_memory = size_t{1} << 30;
  InitFakeCPUDevice(params);
}

namespace toy {

using phi::capi::DenseTensor;
using phi::capi::DeviceContext;

template <typename T>
void Exp(const DeviceContext &context, const DenseTensor &x, DenseTensor *out) {
  T *y = context.Alloc<T>(out);
  for (int64_t i = 0; i < x.numel(); ++i) y[i] = std::exp(x.data<T>()[i]);
}

template <typename T>
void Tanh(const DeviceContext &context, const DenseTensor &x, DenseTensor *out) {
  T *y = context.Alloc<T>(out);
  for (int64_t i = 0; i < x.numel(); ++i) y[i] = x.data<T>()[i] > 3 ? 1 : std::tanh(x.data<T>()[i]);
}

}  // namespace toy

PD_BUILD_PHI_KERNEL(exp, FakeCPU, ALL_LAYOUT, toy::Exp, float) {}
PD_BUILD_PHI_KERNEL(tanh, FakeCPU, ALL_LAYOUT, toy::Tanh, float) {}
