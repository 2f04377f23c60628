// What the emulated MTML asks of a platform. Cards are counted with those that a mask hides.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace musa::emulator {

// In bytes, per cent, MHz, degrees Celsius, milliwatts and bits.
enum class Quantity {
  kTotalMemory,
  kUsedMemory,
  kUtilization,
  kMemoryUtilization,
  kClock,
  kMaxClock,
  kMemoryClock,
  kMaxMemoryClock,
  kTemperature,
  kPower,
  kFanSpeed,
  kBusWidth,
  kPciDomain,
  kPciBus,
  kPciDevice
};

// Negative if the driver does not answer.
int count_cards();
std::string card_name(int card);
// The file that a process has open while it uses the card.
std::string card_path(int card);
std::optional<uint64_t> measure(int card, Quantity quantity);

}  // namespace musa::emulator
