// Between the supplement's own files. They use only torch's generic interfaces to a device.
#pragma once

#include <ATen/ATen.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include "routing/csrc/router.h"

namespace musabridge {

using torch::jit::Stack;
// Runs the provider's kernel on the stack.
using OwnKernel = c10::function_ref<void()>;
using Wrapper = std::function<void(const c10::OperatorHandle&, Stack&, OwnKernel)>;

// kernels.cpp. Registrations that are removed together.
class Kernels {
 public:
  // Puts `wrapper` in the place of the provider's dense kernel.
  void wrap(const c10::OperatorHandle& op, Wrapper wrapper);
  void route_the_rest() { send_the_rest_to_router(*aten_, *any_); }
  void replace_autocast();
  void remove() { aten_.reset(), any_.reset(); }

 private:
  static std::unique_ptr<torch::Library> open(const char* space) {
    return std::make_unique<torch::Library>(torch::Library::IMPL, space, std::nullopt, __FILE__, __LINE__);
  }
  std::unique_ptr<torch::Library> aten_ = open("aten"), any_ = open("_");
};

// Each dense kernel of the provider under one of these names, in any overload or in place.
std::vector<c10::OperatorHandle> kernels_named(std::string_view words);

// routes.cpp
void set_capture_query(std::function<bool()> is_capturing);
// The provider keeps the calls whose first tensor has one of these types, unless they have an argument named
// `needed_flag` that is false. Returns the overloads concerned.
std::vector<std::string> route_other_types(Kernels& kernels, std::string_view names,
                                           const std::vector<at::ScalarType>& types,
                                           const std::string& needed_flag);

// checks.cpp

void raise_failed_checks();
// Allocates what the current device's checks need, which cannot be done while a graph is being captured.
void prepare_checks();
// The devices on which a check may have failed without the program being told.
std::vector<int> devices_in_doubt();
// Prints such a failure, and makes the exit status 1.
void settle_checks_at_exit();
// For tests, which go on after a failure. The devices must be idle.
void forget_failed_checks();

// Names the checks that this thread queues while it lives. The outermost one counts.
class CheckedOperator {
 public:
  explicit CheckedOperator(const c10::OperatorHandle& op) : outer_(current) {
    if (!outer_) current = &op.operator_name();
  }
  ~CheckedOperator() { current = outer_; }
  static inline thread_local const c10::OperatorName* current = nullptr;

 private:
  const c10::OperatorName* outer_;
};

// indices.cpp
void check_indices(Kernels& kernels);

}  // namespace musabridge
