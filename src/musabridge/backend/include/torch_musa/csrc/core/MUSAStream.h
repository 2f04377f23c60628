#pragma once

#include <c10/core/DeviceGuard.h>
#include <torch_musa/csrc/core/MUSAFunctions.h>

#include <tuple>

namespace c10::musa {

class MUSAStream {
 public:
  enum Unchecked { UNCHECKED };

  MUSAStream(Unchecked, Stream stream) : stream_(stream) {}
  explicit MUSAStream(Stream stream) : stream_(stream) {
    TORCH_CHECK(stream.device_type() == kMUSA, "Expected a MUSA stream, got ", stream);
  }

  musaStream_t stream() const { return musabridge::handle_of(stream_); }
  Stream unwrap() const { return stream_; }
  operator musaStream_t() const { return stream(); }
  operator Stream() const { return stream_; }
  bool operator==(const MUSAStream& other) const noexcept { return stream_ == other.stream_; }
  bool operator!=(const MUSAStream& other) const noexcept { return stream_ != other.stream_; }

  Device device() const { return stream_.device(); }
  DeviceType device_type() const { return kMUSA; }
  DeviceIndex device_index() const { return stream_.device_index(); }
  StreamId id() const { return stream_.id(); }
  bool query() const { return stream_.query(); }
  void synchronize() const { stream_.synchronize(); }

  int priority() const {
    const DeviceGuard guard(device());
    int value = 0;
    C10_MUSA_CHECK(musaStreamGetPriority(stream(), &value));
    return value;
  }

  static std::tuple<int, int> priority_range() {
    int least = 0, greatest = 0;
    C10_MUSA_CHECK(musaDeviceGetStreamPriorityRange(&least, &greatest));
    return {least, greatest};
  }

  StreamData3 pack3() const { return stream_.pack3(); }
  static MUSAStream unpack3(StreamId id, DeviceIndex device, DeviceType type) {
    return MUSAStream(Stream::unpack3(id, device, type));
  }

 private:
  Stream stream_;
};

inline MUSAStream getCurrentMUSAStream(DeviceIndex device = -1) {
  return MUSAStream(musabridge::current_stream(device));
}
inline MUSAStream getDefaultMUSAStream(DeviceIndex device = -1) {
  return MUSAStream(musabridge::default_stream(device));
}
inline void setCurrentMUSAStream(MUSAStream stream) { musabridge::set_current_stream(stream.unwrap()); }

inline MUSAStream getStreamFromPool(int priority, DeviceIndex device = -1) {
  return MUSAStream(musabridge::pooled_stream(priority, device));
}

inline MUSAStream getStreamFromPool(bool is_high_priority = false, DeviceIndex device = -1) {
  return getStreamFromPool(is_high_priority ? -1 : 0, device);
}

inline MUSAStream getStreamFromExternal(musaStream_t handle, DeviceIndex device) {
  return MUSAStream(musabridge::stream_from(handle, device));
}

inline std::ostream& operator<<(std::ostream& out, const MUSAStream& stream) {
  return out << stream.unwrap();
}

}  // namespace c10::musa

template <>
struct std::hash<c10::musa::MUSAStream> {
  size_t operator()(c10::musa::MUSAStream stream) const noexcept {
    return std::hash<c10::Stream>{}(stream.unwrap());
  }
};
