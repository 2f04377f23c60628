// See isfinite.py. In the dispatcher, so that TorchScript and C++ callers are covered too.
#include <ATen/core/Tensor.h>
#include <ATen/ops/isfinite_native.h>
#include <torch/library.h>

namespace {

at::Tensor is_finite(const at::Tensor& self) {
  const at::ScalarType type = self.scalar_type();
  if (type != at::kHalf && type != at::kBFloat16 && type != at::kFloat && type != at::kDouble)
    return at::native::isfinite(self);
  const c10::AutoGradMode untracked(false);
  return self.abs().lt(std::numeric_limits<double>::infinity());
}

torch::Library* kernels = nullptr;

}  // namespace

extern "C" void musabridge_install_isfinite() {
  kernels = new torch::Library(torch::Library::IMPL, "aten", std::nullopt, __FILE__, __LINE__);
  // Both keys, since the operator is composite and would otherwise be taken apart above the device's.
  for (c10::DispatchKey key : {c10::DispatchKey::PrivateUse1, c10::DispatchKey::AutogradPrivateUse1}) {
    kernels->impl("isfinite", torch::dispatch(key, &is_finite));
  }
}

extern "C" void musabridge_remove_isfinite() { delete std::exchange(kernels, nullptr); }
