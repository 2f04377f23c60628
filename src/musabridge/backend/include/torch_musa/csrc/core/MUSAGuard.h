// torch's generic guards, held to MUSA devices and taking a bare index too.
#pragma once

#include <c10/core/StreamGuard.h>
#include <torch_musa/csrc/core/MUSAStream.h>

#include <optional>
#include <vector>

namespace c10::musa {

inline Device checked_device(DeviceIndex index) { return Device(kMUSA, index); }

inline Device checked_device(Device device) {
  TORCH_CHECK(device.type() == kMUSA, "Expected a MUSA device, got ", device);
  return device;
}

struct MUSAGuard : DeviceGuard {
  explicit MUSAGuard(DeviceIndex index) : DeviceGuard(checked_device(index)) {}
  explicit MUSAGuard(Device device) : DeviceGuard(checked_device(device)) {}
  void set_device(Device device) { reset_device(checked_device(device)); }
};

struct OptionalMUSAGuard {
  OptionalMUSAGuard() = default;
  explicit OptionalMUSAGuard(std::optional<Device> device) {
    if (device) set_device(*device);
  }
  explicit OptionalMUSAGuard(std::optional<DeviceIndex> index) {
    if (index) set_index(*index);
  }

  void set_index(DeviceIndex index) { set_device(checked_device(index)); }
  void reset_device(Device device) { set_device(device); }
  void set_device(Device device) { guard_ ? guard_->set_device(device) : void(guard_.emplace(device)); }
  void reset() { guard_.reset(); }
  std::optional<Device> original_device() const {
    return guard_ ? std::optional(guard_->original_device()) : std::nullopt;
  }
  std::optional<Device> current_device() const {
    return guard_ ? std::optional(guard_->current_device()) : std::nullopt;
  }

 private:
  std::optional<MUSAGuard> guard_;
};

struct MUSAStreamGuard : StreamGuard {
  explicit MUSAStreamGuard(Stream stream) : StreamGuard(MUSAStream(stream).unwrap()) {}
  MUSAStream original_stream() const { return MUSAStream(StreamGuard::original_stream()); }
  MUSAStream current_stream() const { return MUSAStream(StreamGuard::current_stream()); }
};

struct OptionalMUSAStreamGuard : OptionalStreamGuard {
  using OptionalStreamGuard::OptionalStreamGuard;
  std::optional<MUSAStream> original_stream() const { return wrap(OptionalStreamGuard::original_stream()); }
  std::optional<MUSAStream> current_stream() const { return wrap(OptionalStreamGuard::current_stream()); }

 private:
  static std::optional<MUSAStream> wrap(std::optional<Stream> stream) {
    return stream ? std::optional(MUSAStream(*stream)) : std::nullopt;
  }
};

struct MUSAMultiStreamGuard : MultiStreamGuard {
  explicit MUSAMultiStreamGuard(ArrayRef<MUSAStream> streams)
      : MultiStreamGuard(std::vector<Stream>(streams.begin(), streams.end())) {}
};

}  // namespace c10::musa
