// The NVIDIA emulator's cards, from NVIDIA's own management library, which comes with the driver.
#include <dlfcn.h>

#include "sensors.h"

namespace musa::emulator {
namespace {

// Whether it succeeded.
template <class... Arguments>
bool ask(const char* name, Arguments... arguments) {
  static void* const library = dlopen("libnvidia-ml.so.1", RTLD_NOW);
  const auto function = library ? reinterpret_cast<int (*)(Arguments...)>(dlsym(library, name)) : nullptr;
  return function && function(arguments...) == 0;
}

void* nvidia_card(int card) {
  void* handle = nullptr;
  ask("nvmlDeviceGetHandleByIndex_v2", unsigned(card), &handle);
  return handle;
}

// One number of a result, which is read as an array of them.
template <class Number, class... Arguments>
std::optional<uint64_t> field(int place, const char* name, int card, Arguments... arguments) {
  Number result[32] = {};
  return ask(name, nvidia_card(card), arguments..., +result) ? std::optional<uint64_t>(result[place])
                                                             : std::nullopt;
}

}  // namespace

int count_cards() {
  static const bool is_ready = ask("nvmlInit_v2");
  unsigned count = 0;
  return is_ready && ask("nvmlDeviceGetCount_v2", &count) ? int(count) : -1;
}

std::string card_name(int card) {
  char name[96] = "";
  ask("nvmlDeviceGetName", nvidia_card(card), +name, unsigned{sizeof name});
  return std::string("Emulated MUSA GPU (") + name + ")";
}

std::string card_path(int card) {
  return "/dev/nvidia" + std::to_string(field<unsigned>(0, "nvmlDeviceGetMinorNumber", card).value_or(card));
}

std::optional<uint64_t> measure(int card, Quantity quantity) {
  constexpr unsigned kProcessors = 1, kMemory = 2;  // Clocks.
  using enum Quantity;
  switch (quantity) {
    case kTotalMemory:
    case kUsedMemory:
      return field<uint64_t>(quantity == kTotalMemory ? 0 : 2, "nvmlDeviceGetMemoryInfo", card);
    case kUtilization:
    case kMemoryUtilization:
      return field<unsigned>(quantity == kMemoryUtilization, "nvmlDeviceGetUtilizationRates", card);
    case kClock:
    case kMemoryClock:
      return field<unsigned>(0, "nvmlDeviceGetClockInfo", card, quantity == kClock ? kProcessors : kMemory);
    case kMaxClock:
    case kMaxMemoryClock:
      return field<unsigned>(0, "nvmlDeviceGetMaxClockInfo", card,
                             quantity == kMaxClock ? kProcessors : kMemory);
    case kTemperature:
      return field<unsigned>(0, "nvmlDeviceGetTemperature", card, 0u);
    case kPower:
      return field<unsigned>(0, "nvmlDeviceGetPowerUsage", card);
    case kFanSpeed:
      return field<unsigned>(0, "nvmlDeviceGetFanSpeed", card);
    case kBusWidth:
      return field<unsigned>(0, "nvmlDeviceGetMemoryBusWidth", card);
    case kPciDomain:
    case kPciBus:
    case kPciDevice:  // After 16 bytes of text.
      return field<unsigned>(4 + int(quantity) - int(kPciDomain), "nvmlDeviceGetPciInfo_v3", card);
  }
  return std::nullopt;
}

}  // namespace musa::emulator
