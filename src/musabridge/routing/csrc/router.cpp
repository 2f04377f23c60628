#include "router.h"

#include <ATen/ATen.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include "plans.h"

namespace musabridge {
namespace {

using torch::jit::Stack;

// These never touch the data, so the CPU's kernels serve as they are.
constexpr const char* kSparseViews[] = {
    "_nnz",  "dense_dim", "sparse_dim",        "values", "empty.memory_format", "empty_like",
    "clone", "copy_",     "resize_as_sparse_", "zero_"};
constexpr const char* kCoordinateViews[] = {"_sparse_coo_tensor_with_dims",
                                            "_sparse_coo_tensor_with_dims_and_tensors",
                                            "_indices",
                                            "_values",
                                            "indices",
                                            "_dimI",
                                            "_dimV",
                                            "is_coalesced",
                                            "_coalesced_",
                                            "copy_sparse_to_sparse_",
                                            "sparse_resize_",
                                            "sparse_resize_and_clear_",
                                            "permute",
                                            "unsqueeze"};
constexpr const char* kCompressedViews[] = {"crow_indices", "col_indices", "ccol_indices",
                                            "row_indices",  "resize_",     "select.int"};

enum PythonRoute { kKernel, kComposition };
c10::DispatchKey python_key = c10::DispatchKey::Undefined;
PythonLoader& load_python_route = *new PythonLoader;
PythonRemedy& remedy_for = *new PythonRemedy;
thread_local bool python_declined = false;
thread_local std::vector<std::pair<c10::OperatorHandle, PythonRoute>> python_calls;

// As on CUDA, a number on the host may join GPU tensors, and so may these arguments.
bool may_stay_on_host(const c10::OperatorHandle& op, const c10::Argument& argument,
                      const at::Tensor& tensor) {
  const std::string& name = op.operator_name().name;
  if (!tensor.is_cpu() || (argument.alias_info() && argument.alias_info()->isWrite())) return false;
  const bool is_list = argument.type()->kind() == c10::TypeKind::ListType;
  if (tensor.dim() == 0) return name != "aten::cat";
  return (is_list && argument.name() == "indices") ||
         (name.starts_with("aten::_ctc_loss") && argument.name() != "log_probs") ||
         argument.name() == "scalars" || argument.name() == "batch_sizes" || argument.name() == "lr";
}

// Asks Python once for each operator.
template <PythonRoute route>
int kinds_served(const c10::OperatorHandle& op) {
  static std::mutex mutex;
  static auto& known = *new std::unordered_map<c10::OperatorHandle, int>;
  {
    std::lock_guard lock(mutex);
    if (const auto found = known.find(op); found != known.end()) return found->second;
  }
  const int loaded =
      load_python_route(name_of(op), route == kKernel);  // Takes the GIL, so not under the lock.
  std::lock_guard lock(mutex);
  return known[op] = loaded;
}

template <PythonRoute route>
bool python_serves(const c10::OperatorHandle& op) {
  return kinds_served<route>(op);
}

// Whether all tensors are dense, and of a rank and a type that kernels/csrc/array.muh describes. One must
// also be of a kind that the kernel is for, since a refusal by Python costs more than many operators do.
bool fit_kernel(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments) {
  bool fit = true;
  int kinds = 0;
  for (const c10::IValue& argument : arguments) {
    kinds |= argument.isComplexDouble() ? kComplex : 0;
    for_each_tensor(argument, [&](const at::Tensor& x) {
      const at::ScalarType type = x.scalar_type();
      fit &= x.layout() == at::kStrided && x.dim() <= 8 &&
             (kMudnnTypes.has(type) || type == at::kComplexFloat || type == at::kComplexDouble ||
              kFloat8Types.has(type));
      kinds |= x.is_complex()           ? kComplex
               : kFloat8Types.has(type) ? kFloat8
               : x.is_floating_point()  ? kReal
               : type == at::kBool      ? kBoolean
                                        : kInteger;
    });
  }
  const int served = kinds_served<kKernel>(op);
  return fit && (kinds & served) && !(kinds & ~served & kFloat8);
}

template <PythonRoute route>
bool run_python(const c10::OperatorHandle& op, Stack& stack, c10::Device) {
  const auto arguments = torch::jit::last(stack, op.schema().arguments().size());
  const std::pair call(op, route);
  const bool recursive = std::find(python_calls.begin(), python_calls.end(), call) != python_calls.end();
  if (recursive) return false;
  // A composition sees operands of other types only where no route comes after it.
  if (!(route == kKernel ? fit_kernel(op, arguments)
                         : has_only_mudnn_types(arguments) || !has_host_kernel(op)))
    return false;
  Stack own(arguments.begin(), arguments.end());
  python_calls.push_back(call);
  try {
    op.callBoxedForDispatchKey(python_key, own);
  } catch (...) {
    python_calls.pop_back();
    if (std::exchange(python_declined, false)) return false;
    throw;
  }
  python_calls.pop_back();
  torch::jit::drop(stack, arguments.size());
  stack.insert(stack.end(), std::make_move_iterator(own.begin()), std::make_move_iterator(own.end()));
  return true;
}

// Every operator's list ends with these.
const Routes& last_routes = *new Routes{
    {"kernel", python_serves<kKernel>, run_python<kKernel>},
    {"composed", python_serves<kComposition>, run_python<kComposition>},
    {"fallback", has_host_kernel,
     [](const c10::OperatorHandle& op, Stack& stack, c10::Device device) {
       run_on_host(op, stack, device);
       return true;
     }},
};
auto& routes_by_overload = *new std::map<std::string, Routes>;

struct Router final : c10::OperatorKernel {
  explicit Router(const Routes& routes) : routes(routes) {}
  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet, Stack* stack) {
    dispatch(routes, op, *stack);
  }
  const Routes& routes;
};

torch::CppFunction router(const Routes& routes = last_routes) {
  return torch::CppFunction::makeFromBoxedFunctor(std::make_unique<Router>(routes));
}

template <c10::DispatchKey key>
void run_kernel_of(const c10::OperatorHandle& op, Stack* stack) {
  op.callBoxedForDispatchKey(key, *stack);
}

bool is_in(c10::ArrayRef<const char*> overloads, const std::string& overload) {
  return std::find(overloads.begin(), overloads.end(), overload) != overloads.end();
}

torch::CppFunction kernel_for(c10::DispatchKey key, const std::string& overload) {
  using enum c10::DispatchKey;
  if (key == PrivateUse1) return router(own_routes(overload));
  const bool is_shared = is_in(kSparseViews, overload);
  if (key == SparsePrivateUse1 && (is_shared || is_in(kCoordinateViews, overload)))
    return torch::CppFunction::makeFromBoxedFunction<run_kernel_of<SparseCPU>>();
  if (key == SparseCsrPrivateUse1 && (is_shared || is_in(kCompressedViews, overload)))
    return torch::CppFunction::makeFromBoxedFunction<run_kernel_of<SparseCsrCPU>>();
  return router();
}

bool is_composite(const c10::OperatorHandle& op) {
  using enum c10::DispatchKey;
  return op.hasKernelForDispatchKey(CompositeImplicitAutograd) ||
         op.hasKernelForDispatchKey(CompositeExplicitAutograd) ||
         op.hasKernelForDispatchKey(CompositeExplicitAutogradNonFunctional);
}

// Registers by name each operator that has a kernel for the host's key, and none for the device's.
void route_like(torch::Library& aten, c10::DispatchKey host_key, c10::DispatchKey key) {
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getRegistrationsForDispatchKey(host_key)) {
    const auto op = dispatcher.findSchema(name);
    if (!op || !name.name.starts_with("aten::") || op->hasKernelForDispatchKey(key)) continue;
    if (key != c10::DispatchKey::PrivateUse1 || !is_composite(*op)) send_to_router(aten, key, name_of(*op));
  }
}

}  // namespace

void fail_if_any(const at::Tensor& bad, std::string_view message, int64_t size) {
  const auto check = [text = std::string(message), size](const at::Tensor& found) {
    run_check(found.device(), text, size,
              [&](const at::Tensor& flag, int64_t code) { flag.masked_fill_(found, code); });
  };
  const at::Tensor found = (bad.numel() == 1 ? bad : bad.any()).view({1});
  if (!is_recording()) return check(found);
  record_step({{found}}, [check, options = found.options()](void* const* addresses) {
    check(at::for_blob(*addresses, {1}).options(options).target_device(options.device()).make_tensor());
  });
}

c10::Device common_device(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments) {
  std::optional<c10::Device> device, stranger;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (arguments[i].isDevice() && arguments[i].toDevice().type() == c10::kPrivateUse1 && !device) {
      device = c10::Device(c10::kPrivateUse1, checked_device(arguments[i].toDevice().index()));
    }
    for_each_tensor(arguments[i], [&](const at::Tensor& tensor) {
      if (!device && tensor.is_privateuseone()) device = tensor.device();
      if (tensor.device() != device && !may_stay_on_host(op, op.schema().arguments()[i], tensor))
        stranger = tensor.device();
    });
  }
  if (!device) device = c10::Device(c10::kPrivateUse1, checked_device(-1));
  TORCH_CHECK(!stranger, "Expected all tensors to be on the same device, but found at least two devices, ",
              *device, " and ", *stranger, "! (when checking the arguments of ", name_of(op), ")");
  return *device;
}

void take_routes(const Routes& routes, const c10::OperatorHandle& op, Stack& stack, c10::Device device) {
  for (const Route& route : routes) {
    if (route.serves(op) && route.run(op, stack, device)) return;
  }
  TORCH_CHECK_NOT_IMPLEMENTED(
      false, name_of(op),
      " has no kernel for MUSA, and none for the CPU to fall back on. Its operands were (",
      describe(torch::jit::last(stack, op.schema().arguments().size())), ").\n",
      "  Remedy: ", remedy_for(name_of(op)));
}

const Routes& own_routes(const std::string& overload) {
  return routes_by_overload.try_emplace(overload, last_routes).first->second;
}

void add_route(const std::string& overload, Route route) {
  Routes& routes = routes_by_overload.try_emplace(overload, last_routes).first->second;
  routes.insert(routes.end() - std::ssize(last_routes), std::move(route));
}

bool has_own_routes(const std::string& overload) { return routes_by_overload.contains(overload); }

std::vector<std::string> with_own_routes() {
  std::vector<std::string> overloads;
  for (const auto& [overload, routes] : routes_by_overload) overloads.push_back(overload);
  return overloads;
}

std::vector<std::string> route_names(const std::string& overload) {
  const c10::OperatorHandle op = aten_operator(overload);
  const auto own = routes_by_overload.find(overload);
  std::vector<std::string> names;
  for (const Route& route : own == routes_by_overload.end() ? last_routes : own->second) {
    if (route.serves(op)) names.push_back(route.name);
  }
  return names;
}

void send_to_router(torch::Library& aten, c10::DispatchKey key, const std::string& overload) {
  aten.impl(overload.c_str(), torch::dispatch(key, kernel_for(key, overload)));
}

void send_the_rest_to_router(torch::Library& aten, torch::Library& any) {
  using enum c10::DispatchKey;
  for (const auto& [host_key, key] :
       {std::pair{CPU, PrivateUse1}, {SparseCPU, SparsePrivateUse1}, {SparseCsrCPU, SparseCsrPrivateUse1}}) {
    // A key can have only one fallback, and another's would go to the host uncounted.
    const bool is_taken = c10::Dispatcher::singleton().hasBackendFallbackForDispatchKey(key);
    if (!is_taken) any.fallback(torch::dispatch(key, router()));
    // torch prefers an operator's composite kernel to a fallback, and that one is written for dense tensors.
    if (is_taken || key != PrivateUse1) route_like(aten, host_key, key);
  }
}

void use_python_routes(const std::string& key, PythonLoader load, PythonRemedy remedy) {
  remedy_for = std::move(remedy);
  python_key = c10::parseDispatchKey(key);
  load_python_route = std::move(load);
}

bool wants_kernel() { return python_calls.back().second == kKernel; }

void decline() { python_declined = true; }

const Route& kernel_route() { return last_routes.front(); }

}  // namespace musabridge
