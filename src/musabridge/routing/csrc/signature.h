// All that decides how a call is computed, apart from the values in device memory.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <bit>

namespace musabridge {

class Signature {
 public:
  Signature(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments, c10::Stream stream,
            uint64_t settings) {
    add(reinterpret_cast<intptr_t>(&op.operator_name()));
    add(stream.id());
    add(stream.device_index() << 8 | static_cast<int>(c10::get_default_dtype_as_scalartype()));
    add(settings);
    for (const c10::IValue& argument : arguments) add_value(argument);
  }

  // False if an argument is of a kind that it cannot describe, such as a generator or an array on the host.
  bool is_complete() const { return is_complete_; }
  uint64_t hash() const { return hash_; }
  c10::ArrayRef<int64_t> words() const { return words_; }
  // The tensors on the device, in the order of the arguments.
  c10::ArrayRef<const at::Tensor*> tensors() const { return tensors_; }

 private:
  enum Tag { kNone, kInteger, kReal, kTruth, kText, kList, kDevice, kOnHost, kOnDevice };
  static constexpr size_t kMostTensors = 32;
  // The widest load that a kernel aligns.
  static constexpr int kAlignment = 16;

  void add(int64_t word) {
    words_.push_back(word);
    hash_ = (std::rotl(hash_, 23) ^ word) * 0x9e3779b97f4a7c15;
  }
  void add(Tag tag, int64_t word) { add(tag), add(word); }

  void add_value(const c10::IValue& value) {
    if (value.isTensor()) return add_tensor(value.toTensor());
    if (value.isNone()) return add(kNone);
    if (value.isInt()) return add(kInteger, value.toInt());
    if (value.isDouble()) return add(kReal, std::bit_cast<int64_t>(value.toDouble()));
    if (value.isBool()) return add(kTruth, value.toBool());
    if (value.isDevice()) return add(kDevice, std::hash<c10::Device>()(value.toDevice()));
    if (value.isString()) {
      add(kText, std::ssize(value.toStringView()));
      for (char letter : value.toStringView()) add(letter);
    } else if (value.isList()) {
      add(kList, std::ssize(value.toListRef()));
      for (const c10::IValue& element : value.toListRef()) {
        if (is_complete_) add_value(element);
      }
    } else {
      is_complete_ = false;
    }
  }

  void add_tensor(const at::Tensor& x) {
    if (!x.defined()) return add(kNone);
    const bool is_number = x.is_cpu() && x.dim() == 0 && x.element_size() <= 8;
    is_complete_ &= (is_number || x.is_privateuseone()) && x.key_set().has(c10::DispatchKey::Dense) &&
                    !x._is_zerotensor() && x.has_storage() && tensors_.size() < kMostTensors;
    if (!is_complete_) return;
    add(is_number ? kOnHost : kOnDevice, x.key_set().raw_repr());
    add(x.dim() << 24 | (x.get_device() + 1) << 16 | static_cast<int>(x.scalar_type()) << 8 |
        x.unsafeGetTensorImpl()->is_wrapped_number());
    if (is_number) {
      int64_t bits = 0;
      std::memcpy(&bits, x.const_data_ptr(), x.element_size());
      return add(bits);
    }
    for (int64_t size : x.sizes()) add(size);
    for (int64_t stride : x.strides()) add(stride);
    add(reinterpret_cast<uintptr_t>(x.data_ptr()) % kAlignment);
    add_overlaps(x);
    tensors_.push_back(&x);
  }

  void add_overlaps(const at::Tensor& x) {
    for (int64_t place = 0; const at::Tensor* earlier : tensors_) {
      if (++place, !x.is_alias_of(*earlier)) continue;
      add(2 * place + x.is_same(*earlier));
      add(static_cast<char*>(x.data_ptr()) - static_cast<char*>(earlier->data_ptr()));
    }
    add(0);
  }

  c10::SmallVector<int64_t, 96> words_;
  c10::SmallVector<const at::Tensor*, 8> tensors_;
  uint64_t hash_ = 0;
  bool is_complete_ = true;
};

}  // namespace musabridge
