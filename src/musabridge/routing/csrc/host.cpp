// The last route: copy the operands to the host, run the CPU's kernel, and copy the results back.
#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <chrono>
#include <set>

#include "plans.h"

namespace musabridge {
namespace {

struct Fallbacks {
  std::mutex mutex;
  std::map<std::string, int64_t> counts;
  std::atomic<bool> forbidden = false;
  std::atomic<void (*)(const std::string&, double)> watcher = nullptr;
}& fallbacks = *new Fallbacks;

bool is_written(const c10::Argument& argument) {
  // Batch normalisation updates its running statistics without saying so in its schema.
  return (argument.alias_info() && argument.alias_info()->isWrite()) ||
         argument.name().starts_with("running_");
}

at::Tensor view_of(const c10::Storage& storage, const at::Tensor& layout, int64_t offset) {
  return at::empty({0}, layout.options().device(storage.device()))
      .set_(storage, offset, layout.sizes(), layout.strides());
}

// Some results depend on the strides: `det` factorises the transpose of a contiguous matrix, and its
// gradient asks the original whether it did.
at::Tensor copied_with_strides(const at::Tensor& tensor) {
  if (tensor.layout() != at::kStrided || tensor.is_non_overlapping_and_dense()) return tensor.cpu();
  const at::Tensor part = distinct(tensor);
  const at::Tensor host = at::empty_strided(part.sizes(), part.strides(), part.options().device(at::kCPU));
  return host.copy_(part).as_strided(tensor.sizes(), tensor.strides());
}

// The host's copies of the operands of one call.
class Mirror {
 public:
  void add(const at::Tensor& tensor, bool written) {
    if (!tensor.is_privateuseone()) return;
    Pair& pair = pairs_[tensor.unsafeGetTensorImpl()];
    if (!pair.device.defined() && tensor.has_storage())
      ++storages_[tensor.storage().unsafeGetStorageImpl()].tensors;
    pair.device = tensor;
    pair.written |= written;
    if (tensor.has_storage()) storages_[tensor.storage().unsafeGetStorageImpl()].written |= written;
  }

  at::Tensor to_host(const at::Tensor& tensor) {
    if (!tensor.is_privateuseone()) return tensor;
    at::Tensor& host = pairs_.at(tensor.unsafeGetTensorImpl()).host;
    // Some kernels keep what their gradient needs only if an operand asks for one.
    if (!host.defined()) host = copied(tensor).set_requires_grad(tensor.requires_grad());
    return host;
  }

  void write_back() const {
    for (const auto& [impl, pair] : pairs_) {
      if (!pair.written) continue;
      const auto& [device, host, written] = pair;
      if (host.layout() != at::kStrided) {
        if (!host.is_sparse()) device.resize_as_sparse_(host.to(device.device()));
      } else if (device.sizes() != host.sizes()) {
        device.resize_(host.sizes());
        if (host.is_non_overlapping_and_dense()) device.as_strided_(host.sizes(), host.strides());
      }
      distinct(device).copy_(distinct(host));
    }
  }

  at::Tensor to_device(const at::Tensor& result, c10::Device device) const {
    for (const auto& [impl, pair] : pairs_) {
      if (result.is_same(pair.host)) return pair.device;
    }
    for (const auto& [impl, pair] : pairs_) {
      const bool is_view = result.has_storage() && pair.host.has_storage() && result.is_alias_of(pair.host);
      if (is_view && pair.host.strides() == pair.device.strides() && result.dtype() == pair.host.dtype()) {
        const int64_t offset =
            result.storage_offset() - pair.host.storage_offset() + pair.device.storage_offset();
        return view_of(pair.device.storage(), result, offset);
      }
    }
    return result.to(device);
  }

 private:
  at::Tensor copied(const at::Tensor& tensor) {
    Shared* shared = tensor.has_storage() ? &storages_.at(tensor.storage().unsafeGetStorageImpl()) : nullptr;
    if (!shared || !shared->written || shared->tensors == 1) return copied_with_strides(tensor);
    // Operands that alias a written one must alias on the host too, for its values and its overlap errors.
    if (!shared->host)
      shared->host = at::empty({0}, tensor.options().dtype(at::kByte)).set_(tensor.storage()).cpu().storage();
    const at::Tensor host = view_of(shared->host, tensor, tensor.storage_offset());
    host._set_conj(tensor.is_conj());
    host._set_neg(tensor.is_neg());
    return host;
  }

  struct Pair {
    at::Tensor device, host;
    bool written = false;
  };
  struct Shared {
    int tensors = 0;
    bool written = false;
    c10::Storage host;
  };
  std::map<c10::TensorImpl*, Pair> pairs_;
  std::map<c10::StorageImpl*, Shared> storages_;
};

// The two convolutions that torch reserves for outside devices have no CPU kernel under those names.
c10::OperatorHandle host_operator(const c10::OperatorHandle& op, torch::jit::Stack& arguments) {
  const std::string name = name_of(op);
  if (name == "convolution_overrideable") return aten_operator("convolution");
  if (name == "convolution_backward_overrideable") {
    arguments.insert(arguments.begin() + 3, c10::IValue());  // bias_sizes
    return aten_operator("convolution_backward");
  }
  // The SVD's drivers are cuSOLVER's, and differ only in speed and accuracy.
  const auto driver = [&]() -> auto& {
    return arguments[op.schema().argumentIndexWithName("driver").value()];
  };
  if (name.starts_with("_linalg_svd")) driver() = c10::IValue();
  // CUDA's default, which also decides which results are filled.
  if (name.starts_with("linalg_lstsq") && driver().isNone()) driver() = "gels";
  return op;
}

// On copies of the operands, which are written back only if the kernel returns. `narrow` widens them.
torch::jit::Stack call_on_host(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments,
                               Mirror& mirror, std::optional<at::ScalarType> narrow = {}) {
  const auto& declared = op.schema().arguments();
  for (size_t i = 0; i < arguments.size(); ++i) {
    for_each_tensor(arguments[i],
                    [&](const at::Tensor& tensor) { mirror.add(tensor, is_written(declared[i])); });
  }
  torch::jit::Stack host;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const c10::TypePtr& type = declared[i].type();
    if (type->isSubtypeOf(*c10::OptionalType::create(c10::GeneratorType::get())) &&
        type->kind() != c10::TypeKind::NoneType) {
      // Seeded from the device's generator, so that its seed and state govern this draw too.
      host.emplace_back(at::detail::createCPUGenerator(next_seed(arguments[i].toOptional<at::Generator>())));
    } else if (arguments[i].isDevice()) {
      host.emplace_back(c10::Device(c10::kCPU));
    } else {
      host.push_back(
          map_tensors(arguments[i], [&](const at::Tensor& tensor) { return mirror.to_host(tensor); }));
    }
  }
  const c10::OperatorHandle target = host_operator(op, host);
  narrow ? call_widened(target, host, *narrow) : target.callBoxed(host);
  return host;
}

}  // namespace

std::optional<at::ScalarType> narrow_type(c10::ArrayRef<c10::IValue> arguments) {
  std::set<at::ScalarType> types;
  for (const c10::IValue& argument : arguments) {
    for_each_tensor(argument, [&](const at::Tensor& x) {
      if (x.is_floating_point()) types.insert(x.scalar_type());
    });
  }
  if (types.size() != 1 || c10::elementSize(*types.begin()) != 2) return std::nullopt;
  return *types.begin();
}

void call_widened(const c10::OperatorHandle& op, torch::jit::Stack& stack, at::ScalarType narrow) {
  std::map<c10::TensorImpl*, std::pair<at::Tensor, at::Tensor>> written;
  for (size_t i = 0; i < stack.size(); ++i) {
    stack[i] = map_tensors(stack[i], [&](const at::Tensor& x) {
      if (!x.is_floating_point()) return x;
      const at::Tensor wide = x.to(at::kFloat);
      if (is_written(op.schema().arguments()[i])) written[wide.unsafeGetTensorImpl()] = {x, wide};
      return wide;
    });
  }
  op.callBoxed(stack);
  for (const auto& [impl, pair] : written) pair.first.resize_as_(pair.second).copy_(pair.second);
  for (c10::IValue& result : stack) {
    result = map_tensors(result, [&](const at::Tensor& x) {
      const auto found = written.find(x.unsafeGetTensorImpl());
      if (found != written.end()) return found->second.first;
      return x.scalar_type() == at::kFloat ? x.to(narrow) : x;
    });
  }
}

// torch 2.7 raises a plain error for a type that a kernel lacks.
static bool is_unimplemented(const c10::Error& error) {
  return dynamic_cast<const c10::NotImplementedError*>(&error) ||
         error.msg().find("\" not implemented for '") != std::string::npos;
}

bool has_host_kernel(const c10::OperatorHandle& op) {
  using enum c10::DispatchKey;
  return op.hasComputedKernelForDispatchKey(CPU) || op.hasComputedKernelForDispatchKey(SparseCPU) ||
         op.hasComputedKernelForDispatchKey(SparseCsrCPU);
}

static void make_trip(const c10::OperatorHandle& op, torch::jit::Stack& stack, c10::Device device) {
  const auto arguments = torch::jit::last(stack, op.schema().arguments().size());
  Mirror mirror;
  torch::jit::Stack host;
  try {
    host = call_on_host(op, arguments, mirror);
  } catch (const c10::Error& error) {
    // Many kernels have 16-bit forms on CUDA alone. The first copies may be half written, so they go.
    const auto narrow = narrow_type(arguments);
    if (!narrow || !is_unimplemented(error)) throw;
    host = call_on_host(op, arguments, mirror = {}, narrow);
  }
  mirror.write_back();
  torch::jit::drop(stack, arguments.size());
  for (const c10::IValue& result : host) {
    stack.push_back(
        map_tensors(result, [&](const at::Tensor& tensor) { return mirror.to_device(tensor, device); }));
  }
}

void run_on_host(const c10::OperatorHandle& op, torch::jit::Stack& stack, c10::Device device) {
  const auto operands = [&] { return describe(torch::jit::last(stack, op.schema().arguments().size())); };
  fall_back(name_of(op), device, operands, [&] { make_trip(op, stack, device); });
}

void fall_back(const std::string& name, c10::Device device,
               const std::function<std::string()>& describe_operands, const std::function<void()>& trip) {
  spoil_plan();
  if (any_capture_underway()) {
    refuse_capture(c10::str(name, "(", describe_operands(), ")"),
                   "it has no MUSA kernel, and runs on the host", "call it outside the graph");
  }
  TORCH_CHECK(!fallbacks.forbidden, name, "(", describe_operands(),
              ") has no MUSA kernel, and falling back to the host is forbidden.\n",
              "  Remedy: run without --no-fallback, or avoid this operator or dtype.");
  {
    std::lock_guard lock(fallbacks.mutex);
    ++fallbacks.counts[name];
  }
  const auto watcher = fallbacks.watcher.load();
  if (!watcher) return trip();
  // The first copy would wait for the kernels before it, and their time is not this operator's.
  c10::impl::VirtualGuardImpl(device.type()).getStream(device).synchronize();
  const auto start = std::chrono::steady_clock::now();
  trip();
  watcher(name, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
}

void time_fallbacks(void (*watcher)(const std::string&, double)) { fallbacks.watcher = watcher; }

void forbid_fallbacks(bool forbidden) { fallbacks.forbidden = forbidden; }

std::map<std::string, int64_t> fallback_counts() {
  std::lock_guard lock(fallbacks.mutex);
  return fallbacks.counts;
}

}  // namespace musabridge
