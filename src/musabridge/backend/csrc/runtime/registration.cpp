// torch's two interfaces to a device: the guard and the hooks.
#include <ATen/detail/PrivateUse1HooksInterface.h>

#include "checks.h"
#include "graph.h"

namespace musabridge {
namespace {

musaEvent_t as_event(void* event) { return static_cast<musaEvent_t>(event); }

// A program that is told yes may go on to read results.
bool is_done(musaError_t query) {
  if (!is_ready(query)) return false;
  raise_failed_checks();
  return true;
}

// Methods that only newer torch declares carry no `override`.
struct GuardImpl final : c10::impl::DeviceGuardImplInterface {
  c10::DeviceType type() const override { return kMusa; }
  c10::DeviceIndex deviceCount() const noexcept override { return device_count(); }
  c10::Device getDevice() const override { return {kMusa, current_device()}; }
  void setDevice(c10::Device device) const override { set_device(device.index()); }

  c10::Device exchangeDevice(c10::Device device) const override {
    const c10::Device previous = getDevice();
    if (previous != device) setDevice(device);
    return previous;
  }

  void uncheckedSetDevice(c10::Device device) const noexcept override {
    int current;
    if (musaGetDevice(&current) == musaSuccess && current != device.index())
      (void)musaSetDevice(device.index());
  }

#if MUSABRIDGE_TORCH_VERSION >= 210
  // Every type but the quantized ones. Those that muDNN lacks are computed on the host.
  c10::DeviceCapability getDeviceCapability(c10::Device) const override {
    c10::DeviceCapability capability;
    auto& types = capability.capability_data.supported_scalar_types;
    types.has_QInt8 = types.has_QUInt8 = types.has_QInt32 = types.has_QUInt4x2 = types.has_QUInt2x4 = 0;
    return capability;
  }
#endif

  c10::Stream getStream(c10::Device device) const override { return current_stream(device.index()); }
  c10::Stream getDefaultStream(c10::Device device) const override { return default_stream(device.index()); }
  c10::Stream getNewStream(c10::Device device, int priority) const override {
    return pooled_stream(priority, device.index());
  }
  c10::Stream getStreamFromGlobalPool(c10::Device device, bool high_priority) const override {
    return pooled_stream(high_priority ? INT_MIN : 0, device.index());
  }
  void* getStreamNativeHandle(const c10::Stream stream) const { return handle_of(stream); }
  bool isStreamCapturing(const c10::Stream& stream) const { return is_capturing(stream); }

  c10::Stream exchangeStream(c10::Stream stream) const override {
    const c10::Stream previous = current_stream(stream.device_index());
    set_current_stream(stream);
    return previous;
  }

  bool queryStream(const c10::Stream& stream) const override {
    const OnDevice selected(stream.device_index());
    return is_done(musaStreamQuery(handle_of(stream)));
  }

  void synchronizeStream(const c10::Stream& stream) const override { synchronize_stream(stream); }

  void synchronizeDevice(const c10::DeviceIndex device) const override {
    synchronize_device(checked_device(device));
  }

  void record(void** event, const c10::Stream& stream, const c10::DeviceIndex device,
              const c10::EventFlag flag) const override {
    TORCH_CHECK(device == -1 || device == stream.device_index(), "Event device index ", int{device},
                " does not match recording stream's device index ", int{stream.device_index()}, ".");
    const OnDevice selected(stream.device_index());
    if (!*event) {
      if ((*event = std::exchange(event_to_adopt, nullptr))) return;
      const unsigned flags =
          flag == c10::EventFlag::BACKEND_DEFAULT ? musaEventDefault : musaEventDisableTiming;
      MUSABRIDGE_CHECK(musaEventCreateWithFlags(reinterpret_cast<musaEvent_t*>(event), flags));
    }
    MUSABRIDGE_CHECK(musaEventRecord(as_event(*event), handle_of(stream)));
  }

  void block(void* event, const c10::Stream& stream) const override {
    const OnDevice selected(stream.device_index());
    if (event) MUSABRIDGE_CHECK(musaStreamWaitEvent(handle_of(stream), as_event(event), 0));
  }

  bool queryEvent(void* event) const override { return !event || is_done(musaEventQuery(as_event(event))); }

  void synchronizeEvent(void* event) const override {
    if (event) MUSABRIDGE_CHECK(musaEventSynchronize(as_event(event)));
    raise_failed_checks();
  }

  void destroyEvent(void* event, const c10::DeviceIndex) const noexcept override {
    if (event && !is_in_bad_fork()) (void)musaEventDestroy(as_event(event));
  }

  double elapsedTime(void* start, void* end, const c10::DeviceIndex) const override {
    TORCH_CHECK(start && end, "Both events must be recorded before calculating elapsed time.");
    float milliseconds;
    MUSABRIDGE_CHECK(musaEventElapsedTime(&milliseconds, as_event(start), as_event(end)));
    return milliseconds;
  }

  void recordDataPtrOnStream(const c10::DataPtr& data, const c10::Stream& stream) const override {
    allocator().recordStream(data, stream);
  }
};

struct Hooks final : at::PrivateUse1HooksInterface {
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return device_count() > 0; }
  bool hasPrimaryContext(c10::DeviceIndex device) const override {
    return is_initialized() && allocator().has_been_used(device);
  }
  c10::DeviceIndex deviceCount() const override { return device_count(); }
  c10::DeviceIndex getCurrentDevice() const override { return current_device(); }
  void setCurrentDevice(c10::DeviceIndex device) const override { set_device(device); }
  c10::DeviceIndex exchangeDevice(c10::DeviceIndex device) const override {
    return GuardImpl().exchangeDevice({kMusa, device}).index();
  }
  c10::DeviceIndex maybeExchangeDevice(c10::DeviceIndex device) const override {
    return exchangeDevice(device);
  }

  const at::Generator& getDefaultGenerator(c10::DeviceIndex device) const override {
    return default_generator(device);
  }
  at::Generator getNewGenerator(c10::DeviceIndex device) const override { return make_generator(device); }

  bool isPinnedPtr(const void* pointer) const override { return is_pinned(pointer); }
  c10::Allocator* getPinnedMemoryAllocator() const override { return pinned_allocator(); }

  at::Device getDeviceFromPtr(void* pointer) const override {
    musaPointerAttributes attributes;
    MUSABRIDGE_CHECK(musaPointerGetAttributes(&attributes, pointer));
    TORCH_CHECK(attributes.type != musaMemoryTypeUnregistered, "The pointer is not memory of a MUSA device.");
    return {kMusa, static_cast<c10::DeviceIndex>(attributes.device)};
  }

  void resizePrivateUse1Bytes(const c10::Storage& storage, size_t bytes) const override {
    resize_storage(storage, bytes);
  }
};

}  // namespace

void resize_storage(const c10::Storage& storage, size_t bytes) {
  TORCH_CHECK(storage.resizable(), "Trying to resize storage that is not resizable");
  const OnDevice selected(storage.device().index());
  c10::DataPtr data = allocator().allocate(bytes);
  if (storage.data()) allocator().copy_data(data.get(), storage.data(), std::min(bytes, storage.nbytes()));
  storage.set_data_ptr_noswap(std::move(data));
  storage.set_nbytes(bytes);
}

void register_device() {
  c10::impl::DeviceGuardImplRegistrar(kMusa, new GuardImpl);
  at::RegisterPrivateUse1HooksInterface(new Hooks);
  c10::SetAllocator(kMusa, &allocator());
  at::setHostAllocator(kMusa, pinned_allocator());
  register_graphs();
}

}  // namespace musabridge
