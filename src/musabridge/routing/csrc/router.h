// Each operator on `musa` has a list of routes, and a call takes the first that accepts it: a call of muDNN,
// one of our own kernels, a composition of other operators on the device, or a copy to the host.
//
// This folder needs only torch's headers. It is compiled into each library that routes calls, and each copy
// has its own lists and counts.
#pragma once

#include <ATen/core/ivalue.h>
#include <ATen/core/stack.h>

#include <map>

namespace c10 {
class OperatorHandle;
}
namespace torch {
class Library;
}

namespace musabridge {

struct Route {
  const char* name;
  // Whether the operator has this route at all.
  bool (*serves)(const c10::OperatorHandle&);
  // False if it declines the call, which it then leaves on the stack.
  std::function<bool(const c10::OperatorHandle&, torch::jit::Stack&, c10::Device)> run;
};
using Routes = std::vector<Route>;

// The library defines these six.

// Prepares the call, and passes it to `take_routes`.
void dispatch(const Routes& routes, const c10::OperatorHandle& op, torch::jit::Stack& stack);
// Resolves -1.
c10::DeviceIndex checked_device(c10::DeviceIndex device);
// False only if the current stream is not being captured.
bool any_capture_underway();
// Throws if it is.
void refuse_capture(const std::string& what, const char* why, const char* remedy);
// A well-mixed seed, used by no other draw from this generator.
uint64_t next_seed(const std::optional<at::Generator>& generator);
// `queue` gives the device work that writes the code to the flag if it finds a fault. The host's next wait
// then raises the message. A size, unless 0, ends that.
using CheckWork = std::function<void(const at::Tensor& flag, int64_t code)>;
void run_check(c10::Device device, std::string_view message, int64_t size, const CheckWork& queue);

// router.cpp

constexpr std::string_view kBadIndex = "an index is out of range for a dimension of size";
// A check that fails if any element of `bad` is true.
void fail_if_any(const at::Tensor& bad, std::string_view message, int64_t size = 0);
// Throws if the operands are on several.
c10::Device common_device(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments);
void take_routes(const Routes& routes, const c10::OperatorHandle& op, torch::jit::Stack& stack,
                 c10::Device device);

// An ATen operator's own list, which this makes if need be. Lists change only during activation.
const Routes& own_routes(const std::string& overload);
// After the routes that were added earlier, and before our own kernels.
void add_route(const std::string& overload, Route route);
bool has_own_routes(const std::string& overload);
std::vector<std::string> with_own_routes();
// In the order in which a call tries them.
std::vector<std::string> route_names(const std::string& overload);

// Makes the router an ATen operator's kernel for a dense or sparse key of the device.
void send_to_router(torch::Library& aten, c10::DispatchKey key, const std::string& overload);
// The same for every operator that lacks a kernel. `any` is a library for the namespace `_`.
void send_the_rest_to_router(torch::Library& aten, torch::Library& any);

// Compositions are Python, and so is the code that launches our kernels. When first asked, `load` says
// whether an operator has such a route, and registers one function for both under a key that is otherwise
// unused.
// It answers with the kinds of operand that the route is for, which `Kind` in ../__init__.py has too.
enum Kind { kReal = 1, kInteger = 2, kComplex = 4, kBoolean = 8, kFloat8 = 16 };
using PythonLoader = std::function<int(const std::string& name, bool kernel)>;
// Says what to do about an operator that no route takes.
using PythonRemedy = std::function<std::string(const std::string& name)>;
void use_python_routes(const std::string& key, PythonLoader load, PythonRemedy remedy);
// Tells that function which of the two it is called for.
bool wants_kernel();
// Marks the exception that follows its refusal. Any other is the program's error.
void decline();
// For an operator whose other routes are not the router's.
const Route& kernel_route();

// autocast.cpp

void register_autocast(torch::Library& aten);
// For the stand-in for torch_musa, because the real one's autocast casts float64.
void let_autocast_narrow_float64();

// host.cpp

bool has_host_kernel(const c10::OperatorHandle& op);
void run_on_host(const c10::OperatorHandle& op, torch::jit::Stack& stack, c10::Device device);
// Counts and makes a trip to the host, or throws if they are forbidden.
void fall_back(const std::string& name, c10::Device device,
               const std::function<std::string()>& describe_operands, const std::function<void()>& trip);
// `watcher` is told of each trip after it.
void time_fallbacks(void (*watcher)(const std::string& name, double seconds));
void forbid_fallbacks(bool forbidden);
std::map<std::string, int64_t> fallback_counts();
// The 16-bit type of all floating operands, if they share one.
std::optional<at::ScalarType> narrow_type(c10::ArrayRef<c10::IValue> arguments);
// Computes the call in float32. The stack must hold only this call.
void call_widened(const c10::OperatorHandle& op, torch::jit::Stack& stack, at::ScalarType narrow);

// arguments.cpp

c10::OperatorHandle aten_operator(const std::string& overload);
std::string name_of(const c10::OperatorHandle& op);
std::string describe(c10::ArrayRef<c10::IValue> arguments);
void for_each_tensor(const c10::IValue& value, c10::function_ref<void(const at::Tensor&)> visit);
c10::IValue map_tensors(const c10::IValue& value, c10::function_ref<at::Tensor(const at::Tensor&)> convert);
// Whether all are dense and real, and of the ten types that muDNN has.
bool has_only_mudnn_types(c10::ArrayRef<c10::IValue> arguments);
// A view of `x` in which each expanded dimension has size 1 again.
at::Tensor distinct(const at::Tensor& x);

struct Dtypes {
  constexpr Dtypes(std::initializer_list<at::ScalarType> types) {
    for (at::ScalarType type : types) add(type);
  }
  constexpr void add(at::ScalarType type) { bits |= uint64_t{1} << static_cast<int>(type); }
  constexpr bool has(at::ScalarType type) const { return bits >> static_cast<int>(type) & 1; }
  uint64_t bits = 0;
};

constexpr Dtypes kMudnnTypes = {at::kFloat, at::kDouble, at::kHalf, at::kBFloat16, at::kChar,
                                at::kShort, at::kInt,    at::kLong, at::kByte,     at::kBool};
constexpr Dtypes kFloat8Types = {at::kFloat8_e4m3fn, at::kFloat8_e5m2};

}  // namespace musabridge
