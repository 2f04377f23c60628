// thrust's pointers to device memory, and its other iterators.
#pragma once

#include <emulated/thrust.h>
#include <musa_runtime.h>

#include <iterator>
#include <ostream>
#include <stdexcept>

namespace thrust {

struct system_error : std::runtime_error {
  using runtime_error::runtime_error;
};
namespace system {
using thrust::system_error;
}

using std::advance, std::distance, std::iterator_traits, std::next, std::prev;
using std::make_reverse_iterator, std::reverse_iterator;

template <class T>
class device_ptr;

namespace detail {

inline void check(musaError_t error) {
  if (error) throw system_error(musaGetErrorString(error));
}

template <class Iterator>
using Value = typename std::iterator_traits<Iterator>::value_type;

}  // namespace detail

// Host code reaches the element through a copy.
template <class T>
struct device_reference {
  using value_type = std::remove_cv_t<T>;
  T* address;

  explicit device_reference(T* address) : address(address) {}
  device_reference(const device_reference&) = default;

  operator value_type() const {
    if (musa_emulated::in_kernel()) return *address;
    value_type value;
    detail::check(musaMemcpy(&value, address, sizeof value, musaMemcpyDefault));
    return value;
  }

  const device_reference& operator=(const value_type& value) const {
    if (musa_emulated::in_kernel()) return *address = value, *this;
    return detail::check(musaMemcpy(address, &value, sizeof value, musaMemcpyDefault)), *this;
  }

  const device_reference& operator=(const device_reference& other) const { return *this = value_type(other); }
  const device_reference& operator+=(const value_type& other) const {
    return *this = value_type(*this) + other;
  }
  const device_reference& operator-=(const value_type& other) const {
    return *this = value_type(*this) - other;
  }
  const device_reference& operator*=(const value_type& other) const {
    return *this = value_type(*this) * other;
  }
  const device_reference& operator/=(const value_type& other) const {
    return *this = value_type(*this) / other;
  }
  const device_reference& operator++() const { return *this += 1; }
  device_ptr<T> operator&() const { return device_ptr<T>(address); }
  friend std::ostream& operator<<(std::ostream& out, device_reference element) {
    return out << value_type(element);
  }
};

namespace detail {

// What algorithms give to functors: the element itself, in place of a device_reference.
template <class T>
struct Raw {
  static T of(T element) { return std::forward<T>(element); }
};
template <class T>
struct Raw<device_reference<T>> {
  static T& of(device_reference<T> element) { return *element.address; }
};
template <class... T>
struct Raw<tuple<T...>> {
  static auto of(tuple<T...> elements) {
    return std::apply([](auto&... each) { return tuple<decltype(Raw<T>::of(each))...>(Raw<T>::of(each)...); },
                      elements);
  }
};

template <class Iterator>
decltype(auto) at(const Iterator& first, ptrdiff_t index) {
  return Raw<decltype(*(first + index))>::of(*(first + index));
}

// Whether an algorithm that is given this, and no policy, runs on the device.
template <class T, class = void>
constexpr bool kOnDevice = false;
template <class T>
constexpr bool kOnDevice<T, std::enable_if_t<T::kOnDevice>> = true;
template <class T>
constexpr bool kOnDevice<reverse_iterator<T>> = kOnDevice<T>;

// An iterator that moves as `Position` does. `Self` adds `operator*`.
template <class Self, class Position, class Element, class Reference, bool OnDevice = true>
class Adaptor {
 public:
  using value_type = std::remove_cv_t<Element>;
  using reference = Reference;
  using pointer = void;
  using difference_type = ptrdiff_t;
  using iterator_category = std::random_access_iterator_tag;
  static constexpr bool kOnDevice = OnDevice;

  explicit Adaptor(Position position = {}) : position_(position) {}
  Position base() const { return position_; }

  Reference operator[](ptrdiff_t index) const { return *(self() + index); }
  Self& operator+=(ptrdiff_t count) { return position_ += count, static_cast<Self&>(*this); }
  Self& operator-=(ptrdiff_t count) { return *this += -count; }
  Self& operator++() { return *this += 1; }
  Self& operator--() { return *this -= 1; }
  Self operator++(int) { return ++*this - 1; }
  Self operator--(int) { return --*this + 1; }
  friend Self operator+(Self from, ptrdiff_t count) { return from += count; }
  friend Self operator+(ptrdiff_t count, Self from) { return from += count; }
  friend Self operator-(Self from, ptrdiff_t count) { return from -= count; }
  friend ptrdiff_t operator-(const Self& a, const Self& b) {
    if constexpr (std::is_arithmetic<Position>::value)
      return ptrdiff_t(a.position_) - ptrdiff_t(b.position_);
    else
      return a.position_ - b.position_;
  }
#define MUSA_RELATION(symbol) \
  friend bool operator symbol(const Self& a, const Self& b) { return a - b symbol 0; }
  MUSA_RELATION(==)
  MUSA_RELATION(!=)
  MUSA_RELATION(<)
  MUSA_RELATION(<=)
  MUSA_RELATION(>)
  MUSA_RELATION(>=)
#undef MUSA_RELATION

 private:
  const Self& self() const { return static_cast<const Self&>(*this); }
  Position position_;
};

template <class... Iterator>
struct Zipped {
  tuple<Iterator...> iterators;
  void operator+=(ptrdiff_t count) {
    std::apply([=](auto&... each) { ((each += count), ...); }, iterators);
  }
  ptrdiff_t operator-(const Zipped& other) const { return get<0>(iterators) - get<0>(other.iterators); }
};

struct Discarded {
  template <class T>
  void operator=(const T&) const {}
};

template <class Function, class Iterator>
using Transformed = std::decay_t<std::invoke_result_t<Function&, Value<Iterator>&>>;

}  // namespace detail

template <class T>
class device_ptr : public detail::Adaptor<device_ptr<T>, T*, T, device_reference<T>> {
 public:
  using device_ptr::Adaptor::Adaptor;
  device_ptr() = default;
  template <class Other, class = std::enable_if_t<std::is_convertible<Other*, T*>::value>>
  device_ptr(device_ptr<Other> other) : device_ptr(other.get()) {}

  T* get() const { return this->base(); }
  explicit operator bool() const { return get(); }
  device_reference<T> operator*() const { return device_reference<T>(get()); }
};

template <class T>
device_ptr<T> device_pointer_cast(T* pointer) {
  return device_ptr<T>(pointer);
}
template <class T>
T* raw_pointer_cast(device_ptr<T> pointer) {
  return pointer.get();
}
template <class T>
T* raw_pointer_cast(T* pointer) {
  return pointer;
}

template <class T>
struct counting_iterator : detail::Adaptor<counting_iterator<T>, T, T, T> {
  using counting_iterator::Adaptor::Adaptor;
  T operator*() const { return this->base(); }
};

template <class T>
struct constant_iterator : detail::Adaptor<constant_iterator<T>, ptrdiff_t, T, T> {
  explicit constant_iterator(T value = {}, ptrdiff_t index = 0)
      : constant_iterator::Adaptor(index), value(value) {}
  T operator*() const { return value; }
  T value;
};

template <class = void>
struct discard_iterator : detail::Adaptor<discard_iterator<>, ptrdiff_t, void, detail::Discarded> {
  using discard_iterator::Adaptor::Adaptor;
  detail::Discarded operator*() const { return {}; }
};

template <class Function, class Iterator, class Result = detail::Transformed<Function, Iterator>>
struct transform_iterator : detail::Adaptor<transform_iterator<Function, Iterator, Result>, Iterator, Result,
                                            Result, detail::kOnDevice<Iterator>> {
  transform_iterator(Iterator first, Function function = {})
      : transform_iterator::Adaptor(first), function(function) {}
  Result operator*() const {
    detail::Value<Iterator> element = *this->base();
    return function(element);
  }
  mutable Function function;
};

template <class Elements, class Indices>
struct permutation_iterator : detail::Adaptor<permutation_iterator<Elements, Indices>, Indices,
                                              detail::Value<Elements>, decltype(*std::declval<Elements>()),
                                              detail::kOnDevice<Elements> || detail::kOnDevice<Indices>> {
  permutation_iterator(Elements elements, Indices indices)
      : permutation_iterator::Adaptor(indices), elements(elements) {}
  decltype(auto) operator*() const { return *(elements + detail::Value<Indices>(*this->base())); }
  Elements elements;
};

template <class Tuple>
struct zip_iterator;
template <class... Iterator>
struct zip_iterator<tuple<Iterator...>>
    : detail::Adaptor<zip_iterator<tuple<Iterator...>>, detail::Zipped<Iterator...>,
                      tuple<detail::Value<Iterator>...>, tuple<decltype(*std::declval<Iterator>())...>,
                      (detail::kOnDevice<Iterator> || ...)> {
  zip_iterator(tuple<Iterator...> iterators = {})
      : zip_iterator::Adaptor(detail::Zipped<Iterator...>{iterators}) {}
  tuple<Iterator...> get_iterator_tuple() const { return this->base().iterators; }
  auto operator*() const {
    return std::apply([](const auto&... each) { return typename zip_iterator::reference(*each...); },
                      get_iterator_tuple());
  }
};

template <class T>
auto make_counting_iterator(T first) {
  return counting_iterator<T>(first);
}
template <class T>
auto make_constant_iterator(T value, ptrdiff_t index = 0) {
  return constant_iterator<T>(value, index);
}
inline auto make_discard_iterator(ptrdiff_t index = 0) { return discard_iterator<>(index); }
template <class Iterator, class Function>
auto make_transform_iterator(Iterator first, Function function) {
  return transform_iterator<Function, Iterator>(first, function);
}
template <class Elements, class Indices>
auto make_permutation_iterator(Elements elements, Indices indices) {
  return permutation_iterator<Elements, Indices>(elements, indices);
}
template <class... Iterator>
auto make_zip_iterator(tuple<Iterator...> iterators) {
  return zip_iterator<tuple<Iterator...>>(iterators);
}
template <class... Iterator>
auto make_zip_iterator(Iterator... iterators) {
  return zip_iterator<tuple<Iterator...>>(tuple<Iterator...>(iterators...));
}

}  // namespace thrust
