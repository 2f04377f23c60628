// Copies: on one device, between two, and to and from the host.
#include <ATen/MemoryOverlap.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include "csrc/runtime/checks.h"
#include "csrc/runtime/graph.h"
#include "mudnn.h"

namespace musabridge {
namespace {

bool same_bytes(const Tensor& a, const Tensor& b) {
  const bool same_order = (a.is_contiguous() && b.is_contiguous()) ||
                          (a.strides() == b.strides() && a.is_non_overlapping_and_dense());
  return a.dtype() == b.dtype() && a.sizes() == b.sizes() && same_order;
}

// The stored values, without the lazy conjugation or negation.
Tensor stored(const Tensor& x) {
  if (!x.is_conj() && !x.is_neg()) return x;
  const Tensor plain(x.unsafeGetTensorImpl()->shallow_copy_and_detach(c10::VariableVersion(0), true));
  plain._set_conj(false);
  plain._set_neg(false);
  return plain;
}

// A type that muDNN lacks can still be moved, as integers of its size.
Tensor as_bits(const Tensor& x) {
  if (x.is_complex()) return at::view_as_real(x);
  const int64_t size = x.element_size();
  return x.view(size == 1 ? at::kByte : size == 2 ? at::kShort : size == 4 ? at::kInt : at::kLong);
}

bool converts_on_device(const Tensor& to, const Tensor& from) {
  return to.dtype() == from.dtype() ||
         (kMudnnTypes.has(to.scalar_type()) && kMudnnTypes.has(from.scalar_type()));
}

void copy_bytes(const Tensor& to, const Tensor& from) {
  take_step({{to}, {from}}, [bytes = to.nbytes()](void* const* addresses) {
    MUSABRIDGE_CHECK(musaMemcpyAsync(addresses[0], addresses[1], bytes, musaMemcpyDeviceToDevice,
                                     handle_of(current_stream())));
  });
}

// To or from the host.
void transfer(const Tensor& to, const Tensor& from, musaMemcpyKind kind, bool non_blocking) {
  const c10::Stream stream = current_stream((to.is_cpu() ? from : to).get_device());
  const Tensor& host = to.is_cpu() ? to : from;
  const bool is_queued = non_blocking && is_pinned(host.const_data_ptr());
  if (!is_queued) {
    refuse_capture("A copy to or from the host, or an operator that needs one,",
                   "the host would have to wait",
                   "do it outside the graph, or copy pinned memory with non_blocking=True");
    if (!non_blocking || to.is_cpu()) await_checks(stream);
  }
  MUSABRIDGE_CHECK(
      musaMemcpyAsync(to.data_ptr(), from.const_data_ptr(), to.nbytes(), kind, handle_of(stream)));
  if (is_queued) return hold_until_done(host.storage(), stream);
  // The runtime has staged pageable memory on its way up, so only on the way down must the host wait.
  if (!non_blocking || to.is_cpu()) MUSABRIDGE_CHECK(musaStreamSynchronize(handle_of(stream)));
}

// A dense tensor on `device` whose bytes can be transferred to or from `x`, if `x` is dense too.
Tensor staged_like(const Tensor& x, c10::Device device) {
  return at::empty_like(x, x.options().device(device));
}

void copy_stored(const Tensor& to, const Tensor& from, bool non_blocking);

// False if muDNN lacks either type, on this card or on all.
bool copy_with_mudnn(const Tensor& to, const Tensor& from) {
  if (!kMudnnTypes.has(to.scalar_type()) || !kMudnnTypes.has(from.scalar_type())) return false;
  const bool converts = to.dtype() != from.dtype();
  try {
    unary(to, from.scalar_type(), converts ? dnn::Unary::Mode::CAST : dnn::Unary::Mode::IDENTITY, from);
    return true;
  } catch (const VendorFailure& failure) {
    // Every other way ends in moving integers.
    const bool has_another_way = converts || to.is_floating_point();
    if (failure.is_refusal && has_another_way && guarded(Guard::refusal_passes_on)) return false;
    throw;
  }
}

bool convert_with_kernel(const Tensor& to, const Tensor& from) {
  const c10::OperatorHandle op = aten_operator("_copy_from");
  torch::jit::Stack stack = {from, to, true};
  return kernel_route().serves(op) && kernel_route().run(op, stack, to.device());
}

void copy_on_device(const Tensor& to, const Tensor& from) {
  if (same_bytes(to, from)) return copy_bytes(to, from);
  if (copy_with_mudnn(to, from)) return;
  if (to.dtype() == from.dtype()) return copy_on_device(as_bits(to), as_bits(from));
  if (from.is_complex() && to.is_complex())
    return copy_on_device(at::view_as_real(to), at::view_as_real(from));
  if (from.is_complex() && to.scalar_type() != at::kBool) return copy_on_device(to, at::real(from));
  if (to.is_complex() && !from.is_complex() && kMudnnTypes.has(from.scalar_type())) {
    fill_with(at::imag(to), 0);
    return copy_on_device(at::real(to), from);
  }
  if (convert_with_kernel(to, from)) return;
  const auto operands = [&] { return describe({to, from}); };
  fall_back("copy_", to.device(), operands, [&] { copy_stored(to, from.cpu(), false); });
}

void upload(const Tensor& to, const Tensor& from, bool non_blocking) {
  if (same_bytes(to, from)) return transfer(to, from, musaMemcpyHostToDevice, non_blocking);
  const Tensor host = at::empty_like(from, to.scalar_type()).copy_(from);
  const Tensor device = same_bytes(to, host) ? to : staged_like(host, to.device());
  transfer(device, host, musaMemcpyHostToDevice, non_blocking);
  if (!device.is_same(to)) copy_on_device(to, device);
}

void download(const Tensor& to, const Tensor& from, bool non_blocking) {
  if (same_bytes(to, from)) return transfer(to, from, musaMemcpyDeviceToHost, non_blocking);
  const bool direct = to.is_non_overlapping_and_dense() && converts_on_device(to, from);
  const Tensor host = direct ? to : staged_like(from, at::kCPU);
  const Tensor device = staged_like(host, from.device());
  copy_on_device(device, from);
  transfer(host, device, musaMemcpyDeviceToHost, direct && non_blocking);
  if (!direct) to.copy_(host);
}

void copy_between_devices(const Tensor& to, const Tensor& from) {
  for (const Tensor& side : {to, from}) {
    const OnDevice selected(side.get_device());
    refuse_capture("A copy between two GPUs", "the host would have to wait", "do it outside the graph");
  }
  const Tensor source = from.contiguous();
  const Tensor target = same_bytes(to, source) ? to : staged_like(source, to.device());
  current_stream(to.get_device()).synchronize();  // Queued work may still use the target's memory.
  MUSABRIDGE_CHECK(musaMemcpyPeerAsync(target.data_ptr(), to.get_device(), source.const_data_ptr(),
                                       from.get_device(), source.nbytes(), handle_of(current_stream())));
  MUSABRIDGE_CHECK(guarded(Guard::peer_copy_sync) ? musaDeviceSynchronize()
                                                  : musaStreamSynchronize(handle_of(current_stream())));
  if (!target.is_same(to)) copy_stored(to, target, true);
}

void copy_stored(const Tensor& to, const Tensor& from, bool non_blocking) {
  const OnDevice selected((from.is_cpu() ? to : from).get_device());
  if (to.device() != from.device()) spoil_plan();
  if (from.is_cpu()) return upload(to, from, non_blocking);
  if (to.is_cpu()) return download(to, from, non_blocking);
  to.device() == from.device() ? copy_on_device(to, from) : copy_between_devices(to, from);
}

}  // namespace

void copy_values(const Tensor& to, const Tensor& from, bool non_blocking) {
  if (to.is_same(from)) return;
  TORCH_CHECK(!to._is_zerotensor(),
              "ZeroTensors are immutable. Please materialize the tensor using `.clone()`.");
  TORCH_CHECK((to.is_cpu() || to.is_privateuseone()) && (from.is_cpu() || from.is_privateuseone()),
              "Cannot copy from ", from.device(), " to ", to.device());
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  if (from._is_zerotensor()) return (void)to.zero_();
  if (to.sizes() != from.sizes()) {
    const at::DimVector common = at::infer_size_dimvector(to.sizes(), from.sizes());
    TORCH_CHECK(to.sizes() == IntArrayRef(common), "output with shape ", to.sizes(),
                " doesn't match the broadcast shape ", IntArrayRef(common));
  }
  if (to.numel() == 0) return;
  // `x[:] = 1` comes here as one repeated element. On CUDA it is a fill, which takes an expanded tensor.
  if (distinct(from).numel() > 1 || to.is_cpu()) at::assert_no_internal_overlap(to);
  at::assert_no_partial_overlap(to, from);
  const bool conjugates = to.is_complex() && to.is_conj() != from.is_conj(),
             negates = to.is_neg() != from.is_neg();
  ++launches;
  try {
    copy_stored(stored(to), stored(from), non_blocking && !conjugates && !negates);
  } catch (const VendorFailure& failure) {
    report(failure, "copy_", {to, from});
  }
  if (conjugates) at::imag(stored(to)).neg_();
  if (negates) stored(to).neg_();
}

}  // namespace musabridge
