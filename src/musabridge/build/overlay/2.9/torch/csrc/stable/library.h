#pragma once

#include <torch/csrc/stable/tensor.h>

#include <tuple>
#include <utility>

namespace torch {
class Library;
}

namespace torch::stable::detail {

using BoxedKernel = void (*)(StableIValue* stack, uint64_t arguments, uint64_t results);

// torch 2.9's C interface cannot carry strings or lists, so csrc/boxing.cpp registers kernels itself.
class StableLibrary {
 public:
  enum class Kind { DEF, IMPL, FRAGMENT };

  StableLibrary(Kind kind, const char* name, const char* key, const char* file, uint32_t line);
  StableLibrary& def(const char* schema);
  StableLibrary& impl(const char* name, BoxedKernel kernel);

 private:
  std::shared_ptr<torch::Library> library_;
};

inline StableLibrary filled(StableLibrary library, void (*fill)(StableLibrary&)) {
  fill(library);
  return library;
}

template <class T>
std::tuple<T> as_results(T result) {
  return {std::move(result)};
}

template <class... T>
std::tuple<T...> as_results(std::tuple<T...> results) {
  return results;
}

template <class A, class B>
std::tuple<A, B> as_results(std::pair<A, B> results) {
  return results;
}

template <class Result, class... Parameters, size_t... I>
void call_boxed(Result (*function)(Parameters...), StableIValue* stack, uint64_t results,
                std::index_sequence<I...>) {
  std::tuple<typename Slot<std::decay_t<Parameters>>::Owner...> arguments{to<Parameters>(stack[I])...};
  auto values = [&] {
    if constexpr (std::is_void_v<Result>) {
      std::apply(function, arguments);
      return std::tuple<>();
    } else {
      return as_results(std::apply(function, arguments));
    }
  }();
  constexpr size_t count = std::tuple_size_v<decltype(values)>;
  STD_TORCH_CHECK(results == count, "The schema has ", results, " results, but the kernel returns ", count);
  std::apply([&](const auto&... value) { ((*stack++ = from(value)), ...); }, values);
}

template <class Result, class... Parameters>
constexpr size_t arity(Result (*)(Parameters...)) {
  return sizeof...(Parameters);
}

template <auto function>
void boxed(StableIValue* stack, uint64_t arguments, uint64_t results) {
  constexpr size_t count = arity(function);
  STD_TORCH_CHECK(arguments == count, "The schema has ", arguments, " arguments, but the kernel takes ",
                  count);
  call_boxed(function, stack, results, std::make_index_sequence<count>());
}

}  // namespace torch::stable::detail

#define TORCH_BOX(...) (&::torch::stable::detail::boxed<(__VA_ARGS__)>)

#define MUSABRIDGE_STABLE_LIBRARY(kind, name, key, m, id)                                                 \
  static void C10_CONCATENATE(musabridge_fill_, id)(::torch::stable::detail::StableLibrary&);             \
  static const auto C10_CONCATENATE(musabridge_library_, id) = ::torch::stable::detail::filled(           \
      {::torch::stable::detail::StableLibrary::Kind::kind, C10_STRINGIZE(name), key, __FILE__, __LINE__}, \
      C10_CONCATENATE(musabridge_fill_, id));                                                             \
  void C10_CONCATENATE(musabridge_fill_, id)(::torch::stable::detail::StableLibrary & m)

#define STABLE_TORCH_LIBRARY(name, m) MUSABRIDGE_STABLE_LIBRARY(DEF, name, nullptr, m, __COUNTER__)
#define STABLE_TORCH_LIBRARY_FRAGMENT(name, m) \
  MUSABRIDGE_STABLE_LIBRARY(FRAGMENT, name, nullptr, m, __COUNTER__)
#define STABLE_TORCH_LIBRARY_IMPL(name, key, m) \
  MUSABRIDGE_STABLE_LIBRARY(IMPL, name, C10_STRINGIZE(key), m, __COUNTER__)
