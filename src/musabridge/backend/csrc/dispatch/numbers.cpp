// A number that its operator's type cannot hold is an error wherever it is one on CUDA. muDNN would wrap it
// around or make it infinite, and the CPU's kernels have other rules.
#include <ATen/ATen.h>
#include <ATen/OpMathType.h>
#include <ATen/native/TypeProperties.h>

#include "../runtime/checks.h"
#include "library.h"

namespace musabridge {
namespace {

// How CUDA's kernel chooses the type that it converts its numbers to. With no flag, it is the first tensor's.
enum Conversion {
  kOwn = 0,
  kPromoted = 1,      // The common type of all operands.
  kWideFloats = 2,    // float32 for a 16-bit type.
  kWideIntegers = 4,  // int64 for any integer.
  kNegated = 8,       // The kernel adds the number's negative.
  kReadsValue = 16,   // A tensor given as `value` counts as a number even if it is on the device.
};

// Each name stands for all overloads and for the in-place form.
constexpr std::pair<int, const char*> kConversions[] = {
    {kOwn,
     "fill scatter index_add threshold threshold_backward hardshrink hardshrink_backward softshrink "
     "softshrink_backward addmv linspace logspace"},
    {kReadsValue, "masked_fill index_fill"},
    {kPromoted, "pow addr"},
    {kWideFloats,
     "hardtanh hardtanh_backward leaky_relu leaky_relu_backward elu elu_backward softplus softplus_backward "
     "lerp addmm addbmm baddbmm"},
    {kPromoted | kWideFloats,
     "add clamp clamp_min clamp_max _foreach_add _foreach_sub _foreach_mul _foreach_div"},
    {kPromoted | kWideFloats | kNegated, "sub rsub"},
    {kWideFloats | kWideIntegers, "arange histc"},
    {kPromoted | kWideFloats | kWideIntegers, "addcmul addcdiv"},
};

// torch composes these itself, so they would not pass the router. `embedding` is here to be named in errors.
constexpr const char* kComposites[] = {"addr", "addr.out", "embedding"};

std::optional<int> conversion_of(std::string_view name) {
  static const auto& by_name = *[] {
    auto* table = new std::unordered_map<std::string_view, int>;
    for (const auto& [conversion, listed] : kConversions) {
      for (std::string_view names = listed; !names.empty();) {
        const std::string_view first = names.substr(0, names.find(' '));
        table->emplace(first, conversion);
        names.remove_prefix(std::min(first.size() + 1, names.size()));
      }
    }
    return table;
  }();
  if (!name.starts_with("aten::")) return std::nullopt;
  name.remove_prefix(std::strlen("aten::"));
  name.remove_suffix(name.ends_with('_'));
  const auto found = by_name.find(name);
  return found == by_name.end() ? std::nullopt : std::optional(found->second);
}

// Raises torch's own error.
void check_fits(const at::Scalar& number, at::ScalarType type) {
  switch (type) {
#define CONVERT(Type, name)  \
  case at::ScalarType::name: \
    return (void)number.to<Type>();
    AT_FORALL_SCALAR_TYPES_WITH_COMPLEX(CONVERT)
#undef CONVERT
    default:
      return;
  }
}

bool is_number(const c10::Argument& argument) {
  const c10::TypePtr& type = argument.type();
  const auto* optional = type->castRaw<c10::OptionalType>();
  // The base of `2 ** x` becomes a tensor.
  return (optional ? optional->getElementType() : type)->kind() == c10::TypeKind::NumberType &&
         argument.name() != "self";
}

at::ScalarType converted_type(int conversion, const c10::FunctionSchema& schema,
                              c10::ArrayRef<c10::IValue> arguments) {
  at::native::ResultTypeState state;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const c10::Argument& declared = schema.arguments()[i];
    if (arguments[i].isTensor() || arguments[i].isTensorList()) {
      if (declared.is_out() && (conversion & kPromoted)) break;
      for_each_tensor(arguments[i],
                      [&](const at::Tensor& x) { state = at::native::update_result_type_state(x, state); });
      if (!(conversion & kPromoted)) break;
    } else if ((conversion & kPromoted) && arguments[i].isScalar() && !declared.kwarg_only()) {
      state = at::native::update_result_type_state(arguments[i].toScalar(), state);
    }
  }
  const at::ScalarType type = at::native::result_type(state);
  if (c10::isIntegralType(type, false)) return conversion & kWideIntegers ? at::kLong : type;
  return (conversion & kWideFloats) && c10::isReducedFloatingType(type) ? at::kFloat : type;
}

// `x[mask] = -1e9` gives infinity on CUDA, where torch converts the number on the host. For any other device
// it calls this operator, with the tracer off, and so do the graphs that are compiled from it. The function
// `torch.scalar_tensor`, which refuses such a number, arrives with autograd off and the tracer on.
at::Tensor number_as_tensor(const at::Scalar& number, std::optional<at::ScalarType> dtype,
                            std::optional<at::Layout> layout, std::optional<c10::Device> device,
                            std::optional<bool> pin_memory) {
  const c10::DispatchKeySet off = c10::impl::tls_local_dispatch_key_set().excluded_;
  const bool refuses = off.has(c10::DispatchKey::ADInplaceOrView) && !off.has(c10::DispatchKey::Tracer) &&
                       !CheckedOperator::is_underway();
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  const at::Tensor result = at::empty({}, dtype, layout, device, pin_memory, std::nullopt);
  const bool rounds = !refuses && c10::isReducedFloatingType(result.scalar_type());
  return result.fill_(rounds ? at::scalar_tensor(number, at::kDouble).to(result.scalar_type()).item()
                             : number);
}

// torch's own `where` counts on `scalar_tensor` to refuse. A traced call is left to the compiler.
void check_alternative(const at::Tensor& x, const at::Scalar& number) {
  if (x.key_set().has(c10::DispatchKey::Python) || CheckedOperator::is_underway()) return;
  check_fits(number, at::native::result_type(x, number));
}

at::Tensor where_number(const at::Tensor& condition, const at::Scalar& number, const at::Tensor& x) {
  check_alternative(x, number);
  return at::native::where(condition, number, x);
}

at::Tensor where_not_number(const at::Tensor& condition, const at::Tensor& x, const at::Scalar& number) {
  check_alternative(x, number);
  return at::native::where(condition, x, number);
}

void run_checked_composite(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  compute(op, *stack, [&](c10::Device) {
    op.callBoxedForDispatchKey(c10::DispatchKey::CompositeExplicitAutograd, *stack);
  });
}

}  // namespace

bool check_numbers(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments) {
  const std::optional<int> conversion = conversion_of(op.operator_name().name);
  if (!conversion) return false;
  const c10::FunctionSchema& schema = op.schema();
  for (size_t i = 0; i < arguments.size(); ++i) {
    const c10::IValue& given = arguments[i];
    if (!given.isNone() && !given.isTensor() && is_number(schema.arguments()[i])) {
      const at::Scalar number = given.toScalar();
      if (number.isBoolean() || number.equal(1)) continue;
      check_fits(*conversion & kNegated ? -number : number, converted_type(*conversion, schema, arguments));
    } else if (given.isTensor() && schema.arguments()[i].name() == "value") {
      const at::Tensor& value = given.toTensor();
      const at::ScalarType type = converted_type(kOwn, schema, arguments);
      if (value.dim() > 0 || value.scalar_type() == type) continue;
      if (value.is_cpu() || ((*conversion & kReadsValue) && !is_capturing(current_stream())))
        check_fits(value.item(), type);
    }
  }
  return true;
}

void register_number_checks() {
  using enum c10::DispatchKey;
  register_boxed<run_checked_composite>(library("aten", PrivateUse1).impl("scalar_tensor", &number_as_tensor),
                                        kComposites);
  for (c10::DispatchKey key : {PrivateUse1, AutogradPrivateUse1})
    library("aten", key).impl("where.ScalarSelf", &where_number).impl("where.ScalarOther", &where_not_number);
}

}  // namespace musabridge
