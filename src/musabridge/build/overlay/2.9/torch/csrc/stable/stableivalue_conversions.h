// A stack slot holds a number, or owns something on the heap. `from` fills a slot and `to` uses it up.
// csrc/boxing.cpp is the other side.
#pragma once

#include <torch/csrc/stable/tensor.h>

#include <cstring>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace torch::stable::detail {

template <class T>
StableIValue own(T value) {
  return reinterpret_cast<StableIValue>(new T(std::move(value)));
}

template <class T>
T take(StableIValue slot) {
  return std::move(*std::unique_ptr<T>(reinterpret_cast<T*>(slot)));
}

// `Owner` is what must exist for a T to be passed on: a view needs something to look at.
template <class T>
struct Slot {
  static_assert(std::is_arithmetic_v<T> || std::is_enum_v<T> || std::is_pointer_v<T>,
                "An operator cannot take or return this type");
  using Owner = T;
  using Wide = std::conditional_t<std::is_floating_point_v<T>, double,
                                  std::conditional_t<std::is_pointer_v<T>, T, int64_t>>;

  static StableIValue fill(T value) {
    const Wide wide = static_cast<Wide>(value);
    StableIValue slot;
    std::memcpy(&slot, &wide, sizeof slot);
    return slot;
  }

  static T use(StableIValue slot) {
    Wide wide;
    std::memcpy(&wide, &slot, sizeof slot);
    return static_cast<T>(wide);
  }
};

template <>
struct Slot<Tensor> {
  using Owner = Tensor;
  static Tensor use(StableIValue slot) { return Tensor(reinterpret_cast<AtenTensorHandle>(slot)); }
  static StableIValue fill(const Tensor& tensor) {
    AtenTensorHandle handle = nullptr;
    TORCH_ERROR_CODE_CHECK(aoti_torch_new_tensor_handle(tensor.get(), &handle));
    return reinterpret_cast<StableIValue>(handle);
  }
};

template <>
struct Slot<Device> {
  using Owner = Device;
  static Device use(StableIValue slot) {
    return {static_cast<DeviceType>(slot & 0xff), static_cast<int8_t>(slot >> 8)};
  }
  static StableIValue fill(Device device) {
    return static_cast<uint8_t>(device.type()) | static_cast<uint8_t>(device.index()) << 8;
  }
};

template <>
struct Slot<std::string> {
  using Owner = std::string;
  static std::string use(StableIValue slot) { return take<std::string>(slot); }
  static StableIValue fill(std::string_view text) { return own(std::string(text)); }
};

template <>
struct Slot<std::string_view> : Slot<std::string> {};

template <>
struct Slot<const char*> : Slot<std::string> {};

template <>
struct Slot<std::nullopt_t> {
  static StableIValue fill(std::nullopt_t) { return 0; }
  static std::nullopt_t use(StableIValue) { return std::nullopt; }
  using Owner = std::nullopt_t;
};

template <class T>
struct Slot<std::optional<T>> {
  using Owner = std::optional<typename Slot<T>::Owner>;
  static Owner use(StableIValue slot) {
    return slot ? Owner(Slot<T>::use(take<StableIValue>(slot))) : Owner();
  }
  static StableIValue fill(const std::optional<T>& value) { return value ? own(Slot<T>::fill(*value)) : 0; }
};

template <class T>
struct Slot<std::vector<T>> {
  using Owner = std::vector<typename Slot<T>::Owner>;

  static Owner use(StableIValue slot) {
    Owner items;
    for (const StableIValue item : take<std::vector<StableIValue>>(slot)) items.push_back(Slot<T>::use(item));
    return items;
  }

  template <class Items>
  static StableIValue fill(const Items& items) {
    std::vector<StableIValue> slots;
    for (const auto& item : items) slots.push_back(Slot<T>::fill(item));
    return own(std::move(slots));
  }
};

template <class T>
struct Slot<c10::ArrayRef<T>> : Slot<std::vector<T>> {};

template <class T>
StableIValue from(const T& value) {
  return Slot<std::decay_t<const T>>::fill(value);
}

template <class T>
typename Slot<std::decay_t<T>>::Owner to(StableIValue slot) {
  return Slot<std::decay_t<T>>::use(slot);
}

}  // namespace torch::stable::detail

// Where torch 2.9 has them.
using torch::stable::detail::from;
using torch::stable::detail::to;
