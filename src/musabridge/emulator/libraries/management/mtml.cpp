// MTML's interface, with the signatures and numbers of the vendor's binding, pymtml.py in
// mthreads-ml-py 2.4.3.
#include <musa_runtime_api.h>
#include <sched.h>

#include <cstdio>
#include <cstring>

#include "sensors.h"

using namespace musa::emulator;

namespace {

enum Result {
  kSuccess = 0,
  kDriverNotLoaded = 1,
  kInvalidArgument = 3,
  kNotSupported = 4,
  kInsufficientSize = 6
};

// That of a card, of its GPU and of its memory are the same: its number, from 1 up.
using Handle = uintptr_t;

struct PciInfo {
  char sbdf[32];
  unsigned segment, bus, device, pciDeviceId, pciSubsystemId, busWidth;
  float pciMaxSpeed, pciCurSpeed;
  unsigned pciMaxWidth, pciCurWidth, pciMaxGen, pciCurGen;
  int rsvd[6];
};

template <class Value>
Result give(Value* result, uint64_t value) {
  return *result = static_cast<Value>(value), kSuccess;
}

template <class Value>
Result give(Value* result, Handle card, Quantity quantity) {
  const std::optional<uint64_t> value = measure(card - 1, quantity);
  return value ? give(result, *value) : kNotSupported;
}

Result give(char* buffer, unsigned length, const std::string& text) {
  return text.size() < length ? (std::strcpy(buffer, text.c_str()), kSuccess) : kInsufficientSize;
}

}  // namespace

#define READING(name, Value, quantity) \
  Result mtml##name(Handle card, Value* result) { return give(result, card, Quantity::quantity); }

extern "C" {

READING(MemoryGetTotal, uint64_t, kTotalMemory)
READING(MemoryGetUsed, uint64_t, kUsedMemory)
READING(MemoryGetUtilization, unsigned, kMemoryUtilization)
READING(MemoryGetClock, unsigned, kMemoryClock)
READING(MemoryGetMaxClock, unsigned, kMaxMemoryClock)
READING(MemoryGetBusWidth, unsigned, kBusWidth)
READING(GpuGetUtilization, unsigned, kUtilization)
READING(GpuGetClock, unsigned, kClock)
READING(GpuGetMaxClock, unsigned, kMaxClock)
READING(GpuGetTemperature, unsigned, kTemperature)
READING(DeviceGetPowerUsage, unsigned, kPower)

Result mtmlLibraryInit(Handle* library) { return count_cards() < 0 ? kDriverNotLoaded : give(library, 1); }
Result mtmlLibraryInitSystem(Handle, Handle* system) { return give(system, 1); }
Result mtmlLibraryCountDevice(Handle, unsigned* count) { return give(count, count_cards()); }
Result mtmlDeviceInitGpu(Handle card, Handle* gpu) { return give(gpu, card); }
Result mtmlDeviceInitMemory(Handle card, Handle* memory) { return give(memory, card); }

Result mtmlLibraryInitDeviceByIndex(Handle, unsigned index, Handle* card) {
  return index < unsigned(count_cards()) ? give(card, index + 1) : kInvalidArgument;
}

Result mtmlSystemGetDriverVersion(Handle, char* version, unsigned length) {
  using std::to_string;
  return give(version, length,
              to_string(MUSART_VERSION / 10000) + "." + to_string(MUSART_VERSION / 100 % 100) + ".0");
}

Result mtmlDeviceGetName(Handle card, char* name, unsigned length) {
  return give(name, length, card_name(card - 1));
}

Result mtmlDeviceGetGpuPath(Handle card, char* path, unsigned length) {
  return give(path, length, card_path(card - 1));
}

Result mtmlDeviceGetFanSpeed(Handle card, unsigned fan, unsigned* speed) {
  return fan ? kInvalidArgument : give(speed, card, Quantity::kFanSpeed);
}

Result mtmlDeviceGetPciInfo(Handle card, PciInfo* info) {
  *info = {};
  if (give(&info->segment, card, Quantity::kPciDomain) || give(&info->bus, card, Quantity::kPciBus) ||
      give(&info->device, card, Quantity::kPciDevice)) {
    return kNotSupported;
  }
  std::snprintf(info->sbdf, sizeof info->sbdf, "%08x:%02x:%02x.0", info->segment, info->bus, info->device);
  return kSuccess;
}

// The emulated cards are as far apart as cards can be, and equally near to every processor.

Result mtmlDeviceGetTopologyLevel(Handle first, Handle second, unsigned* level) {
  constexpr unsigned kInternal = 0, kSystem = 5;
  return give(level, first == second ? kInternal : kSystem);
}

Result mtmlDeviceGetP2PStatus(Handle, Handle, unsigned, unsigned* status) {
  constexpr unsigned kGpuNotSupported = 2;
  return give(status, kGpuNotSupported);
}

Result mtmlDeviceCountMtLinkLayouts(Handle, Handle, unsigned* count) { return give(count, 0); }

Result mtmlDeviceGetCpuAffinityWithinNode(Handle, unsigned count, unsigned long* words) {
  cpu_set_t processors = {};
  sched_getaffinity(0, sizeof processors, &processors);
  std::memset(words, 0, count * sizeof *words);
  std::memcpy(words, &processors, std::min(sizeof processors, count * sizeof *words));
  return kSuccess;
}
}
