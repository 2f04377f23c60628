// Ported code asks `musabridge::of(x).is_privateuseone()` where the original asked `x.is_cuda()`.
// The porter cannot see the type of x, and only some of the possible types have that method.
#ifndef MUSABRIDGE_DEVICE_H_
#define MUSABRIDGE_DEVICE_H_

namespace musabridge {
namespace detail {

template <int N>
struct Preference : Preference<N - 1> {};
template <>
struct Preference<0> {};

// at::Tensor and c10::Device.
template <class T>
constexpr auto on_musa(T& x, Preference<4>) -> decltype(x.is_privateuseone()) {
  return x.is_privateuseone();
}

// What `tensor.type()` returns.
template <class T>
constexpr auto on_musa(T& x, Preference<3>)
    -> decltype(x.device_type() == decltype(x.device_type())::PrivateUse1) {
  return x.device_type() == decltype(x.device_type())::PrivateUse1;
}

// torch::stable::Device.
template <class T>
constexpr auto on_musa(T& x, Preference<2>) -> decltype(x.type() == decltype(x.type())::PrivateUse1) {
  return x.type() == decltype(x.type())::PrivateUse1;
}

// torch::stable::Tensor.
template <class T>
constexpr auto on_musa(T& x, Preference<1>)
    -> decltype(x.device().type() == decltype(x.device().type())::PrivateUse1) {
  return x.device().type() == decltype(x.device().type())::PrivateUse1;
}

// A type of the project's own. The parentheses keep a second port from changing this call.
template <class T>
constexpr auto on_musa(T& x, Preference<0>) -> decltype((x.is_cuda)()) {
  return (x.is_cuda)();
}

template <class T>
struct Subject {
  T& x;
  constexpr auto is_privateuseone() const { return on_musa(x, Preference<4>{}); }
};

template <class T>
constexpr auto as_musa(T x, Preference<1>) -> decltype(T::CUDA == T::PrivateUse1, T()) {
  return x == T::CUDA ? T::PrivateUse1 : x;
}

template <class T>
constexpr T as_musa(T x, Preference<0>) {
  return x;
}

}  // namespace detail

// Around `at::k##name` in a macro, which some other file may make into at::kCUDA.
template <class T>
constexpr T as_musa(T x) {
  return detail::as_musa(x, detail::Preference<1>{});
}

template <class T>
constexpr detail::Subject<T> of(T&& x) {
  return {x};
}

}  // namespace musabridge

#endif  // MUSABRIDGE_DEVICE_H_
