// The backend's kernels, as routes of the router.
#pragma once

#include "../runtime/runtime.h"
#include "routing/csrc/plans.h"

namespace musabridge {

class Call;
using Kernel = void (*)(Call&);

// Thrown by a kernel to pass the call on. The host also raises the errors for bad input, so a kernel
// declines whatever it does not understand.
struct Declined {};

// Grows whenever this thread gives the device work. A kernel that declines after that may have written to
// its operands, so the router makes it an error.
inline thread_local uint64_t launches = 0;

// For work that touches only new memory, after which a kernel may still decline.
template <typename Work>
void uncounted(const Work& work) {
  const uint64_t earlier = launches;
  work();
  launches = earlier;
}

inline void require(bool condition) {
  if (!condition) throw Declined();
}

// A muDNN or muRAND call that failed. The router adds the operator and its operands.
struct VendorFailure : StepFailure {
  const char* call;
  std::string status;
};

[[noreturn]] void report(const VendorFailure& failure, const std::string& name,
                         c10::ArrayRef<c10::IValue> arguments);

// Prepares a call, and follows its plan if it has one.
void compute(const c10::OperatorHandle& op, torch::jit::Stack& stack,
             c10::function_ref<void(c10::Device)> long_way);

struct KernelForms {
  Kernel kernel;
  std::initializer_list<const char*> overloads;
};

// Gives each operator a route of this name, after its earlier kernels and before its composition.
void register_kernels(const char* route, std::initializer_list<KernelForms> kernels);
void register_table();  // Generated.
void register_memory_operators();
void register_number_checks();
void register_multi_tensor();
void register_planned_composites();
void register_autograd_fallback();
void register_attention();

// Call one of these two next. After the second, any other operator that needs a route raises torch's error.
void route_everything();
void route_only(const std::string& key, const std::vector<std::string>& overloads);

// For the program's own calls. Throws if a number is too large for the operator's type. False if the operator
// has no rule for that.
bool check_numbers(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments);

}  // namespace musabridge
