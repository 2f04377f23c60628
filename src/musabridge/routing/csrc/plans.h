// A plan is what a call came down to: its allocations, and the steps that gave the device work. A later call
// with the same signature takes those steps on its own tensors, and skips the shape rules, views, nested
// operators and Python that led to them.
//
// A signature holds all that a route may look at, except the values in device memory. So a call gets no plan
// if it reads such a value, or if any work reaches the device other than by `take_step`.
#pragma once

#include "router.h"

namespace musabridge {

// A place in a tensor's memory. That of an undefined or empty tensor is null.
struct Place {
  const at::Tensor& tensor;
  int64_t element = 0;

  void* address() const {
    if (!tensor.defined() || tensor.numel() == 0) return nullptr;
    return static_cast<char*>(tensor.data_ptr()) + element * tensor.element_size();
  }
};

// A step owns all that it needs except the addresses. Several threads may take it at once.
using Step = std::function<void(void* const* addresses)>;

// `run` computes the call the long way. It is asked unless the call has a plan, which is made at the second
// call of a signature. `settings` stands for whatever else changes what `run` does.
void run_planned(const c10::OperatorHandle& op, torch::jit::Stack& stack, c10::Stream stream,
                 uint64_t settings, c10::function_ref<void()> run);

struct StepFailure {
  // The step does not take these operands, and has done nothing with them. A call that follows a plan then
  // goes the long way, unless it may have written to an argument.
  bool is_refusal = false;
};

bool is_recording();
// Takes the step too.
void record_step(c10::ArrayRef<Place> places, Step step);
void record_allocation(const at::Tensor& fresh);
// Whether the number could be an address, which a plan would not know to replace.
bool may_be_address(int64_t number);
// The call that is being recorded, if any, gets no plan.
void spoil_plan();

// For tests. How many calls have followed a plan.
int64_t planned_calls();
void forget_plans();

template <class Work>
void take_step(c10::ArrayRef<Place> places, const Work& work) {
  if (is_recording()) return record_step(places, work);
  c10::SmallVector<void*, 12> addresses;
  for (const Place& place : places) addresses.push_back(place.address());
  work(addresses.data());
}

}  // namespace musabridge
