// ATen's operators that have no out= form allocate their results. On NVIDIA they are handed the caller's
// memory for that, because a copy of each result would be time that no card spends.
#include "launch.h"

#ifdef MUSA_EMULATOR_NVIDIA
#include <c10/cuda/CUDACachingAllocator.h>
#include <torch/library.h>
#endif

namespace musa::dnn {
namespace {

bool is_laid_out_as(const at::Tensor& place, const at::Tensor& x) {
  if (place.sizes() != x.sizes()) return place.is_contiguous() && x.is_contiguous();
  for (int64_t dim = 0; dim < x.dim(); ++dim) {
    if (x.size(dim) > 1 && x.stride(dim) != place.stride(dim)) return false;
  }
  return true;
}

#ifdef MUSA_EMULATOR_NVIDIA
// Nothing else uses it outside torch's own tests.
constexpr c10::DispatchKey kOffering = c10::DispatchKey::TESTING_ONLY_GenericMode;
constexpr c10::DispatchKeySet kBelow(c10::DispatchKeySet::FULL_AFTER, kOffering),
    kCuda(c10::DispatchKey::CUDA);
thread_local Results offered;

at::Tensor in_offered_place(at::Tensor fresh) {
  const auto place = std::ranges::find_if(offered, [&](const at::Tensor& each) {
    return each.dtype() == fresh.dtype() && each.storage().nbytes() == fresh.storage().nbytes() &&
           each.is_non_overlapping_and_dense();
  });
  if (place == offered.end()) return fresh;
  fresh.unsafeGetTensorImpl()->set_storage_keep_dtype(place->storage());
  offered.erase(place);
  return fresh;
}

bool is_plain(std::optional<at::Layout> layout, std::optional<at::Device> device) {
  return device && device->is_cuda() && layout.value_or(at::kStrided) == at::kStrided;
}

at::Tensor empty(c10::DispatchKeySet keys, c10::SymIntArrayRef sizes, std::optional<at::ScalarType> type,
                 std::optional<at::Layout> layout, std::optional<at::Device> device, std::optional<bool> pin,
                 std::optional<at::MemoryFormat> format) {
  if (!is_plain(layout, device))
    return at::_ops::empty_memory_format::redispatch(keys & kBelow, sizes, type, layout, device, pin, format);
  return in_offered_place(at::Tensor(at::detail::empty_generic(C10_AS_INTARRAYREF_SLOW(sizes),
                                                               c10::cuda::CUDACachingAllocator::get(), kCuda,
                                                               c10::dtype_or_default(type), format)));
}

at::Tensor empty_strided(c10::DispatchKeySet keys, c10::SymIntArrayRef sizes, c10::SymIntArrayRef strides,
                         std::optional<at::ScalarType> type, std::optional<at::Layout> layout,
                         std::optional<at::Device> device, std::optional<bool> pin) {
  if (!is_plain(layout, device))
    return at::_ops::empty_strided::redispatch(keys & kBelow, sizes, strides, type, layout, device, pin);
  return in_offered_place(at::Tensor(at::detail::empty_strided_generic(
      C10_AS_INTARRAYREF_SLOW(sizes), C10_AS_INTARRAYREF_SLOW(strides),
      c10::cuda::CUDACachingAllocator::get(), kCuda, c10::dtype_or_default(type))));
}

Results with_offer(at::TensorList places, c10::function_ref<Results()> compute) {
  [[maybe_unused]] static const bool is_registered = [] {
    const auto library = [](const char* space) {
      return new torch::Library(torch::Library::IMPL, space, kOffering, __FILE__, __LINE__);
    };
    library("_")->fallback(torch::CppFunction::makeFallthrough());
    library("aten")
        ->impl("empty.memory_format", TORCH_FN(empty))
        .impl("empty_strided", TORCH_FN(empty_strided));
    return true;
  }();
  offered.assign(places.begin(), places.end());
  const c10::impl::IncludeDispatchKeyGuard offering(kOffering);
  return compute();
}
#else
Results with_offer(at::TensorList, c10::function_ref<Results()> compute) { return compute(); }
#endif

}  // namespace

void compute_into(at::TensorList places, c10::function_ref<Results()> compute) {
  Results results = with_offer(places, compute);
  const auto is_in_place = [&](size_t i) {
    return results[i].data_ptr() == places[i].data_ptr() && results[i].dtype() == places[i].dtype() &&
           is_laid_out_as(places[i], results[i]);
  };
  // One may have taken the place of another.
  for (size_t i = 0; i < places.size(); ++i) {
    const auto holds_it = [&](const at::Tensor& place) { return place.is_alias_of(results[i]); };
    if (!is_in_place(i) && std::ranges::any_of(places, holds_it)) results[i] = results[i].clone();
  }
  for (size_t i = 0; i < places.size(); ++i) {
    if (!is_in_place(i)) places[i].copy_(results[i].reshape(places[i].sizes()));
  }
}

}  // namespace musa::dnn
