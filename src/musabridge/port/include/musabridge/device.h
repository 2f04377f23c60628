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
constexpr auto on_musa(T& x, Preference<3>) -> decltype(x.is_privateuseone()) {
  return x.is_privateuseone();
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
  constexpr auto is_privateuseone() const { return on_musa(x, Preference<3>{}); }
};

}  // namespace detail

template <class T>
constexpr detail::Subject<T> of(T&& x) {
  return {x};
}

}  // namespace musabridge

#endif  // MUSABRIDGE_DEVICE_H_
