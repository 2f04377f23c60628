// Checks of values on the device, which stand in for CUDA's device-side assertions.
//
// A check sets a flag in device memory, so the host does not wait and a graph can hold it. The host reads the
// flags whenever it has waited for the device. As on CUDA, a failure is final: each later wait raises it too,
// because results that follow from it are still on the device.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/operator_name.h>

#include "routing/csrc/router.h"
#include "runtime.h"

namespace musabridge {

// Names the checks that this thread queues while it lives. The outermost one counts.
class CheckedOperator {
 public:
  explicit CheckedOperator(const c10::OperatorName& name);
  ~CheckedOperator();
  // Whether this thread is computing an operator, so that its calls are not the program's own.
  static bool is_underway();
  // Whether the program itself called the operator of this name, such as "aten::gather".
  static bool is_outermost(std::string_view name);

 private:
  bool is_outermost_;
};

// These wait, and then raise a failed check.
void synchronize_stream(c10::Stream stream);
void synchronize_device(c10::DeviceIndex device);
// For a caller that is about to wait anyway: waits only if a check may have failed.
void await_checks(c10::Stream stream);
// From now on `check` runs after each wait too. It throws if other work has left wrong values on the device.
void check_after_waits(void (*check)());
// Prints a failure that the program has not been told of, and makes the exit status 1.
void settle_checks_at_exit();
// For tests, which go on after a failure.
void forget_failed_checks();

}  // namespace musabridge
