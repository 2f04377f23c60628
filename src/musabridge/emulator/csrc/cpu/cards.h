// The emulated cards, as the runtime and the management library both see them.
#pragma once

#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <string>

namespace musa::emulator {

constexpr int kClockKhz = 1'750'000, kMemoryClockKhz = 1'600'000, kMemoryBusBits = 128;

// The value of an environment variable.
inline long number(const char* variable, long otherwise) {
  const char* text = std::getenv(variable);
  return text && *text ? std::atol(text) : otherwise;
}

inline int installed_cards() { return static_cast<int>(number("MUSABRIDGE_EMULATOR_DEVICES", 2)); }

inline size_t memory_per_device() {
  static const size_t installed = static_cast<size_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
  static const size_t mebibytes = number("MUSABRIDGE_EMULATOR_MEMORY", installed / 2 >> 20);
  return mebibytes << 20;
}

// Below, `card` counts those that the mask hides too.
inline int bus_of(int card) { return card + 1; }

inline std::string name_of(int card) {
  const char* played = std::getenv("MUSABRIDGE_EMULATOR_CARD");
  const std::string model = played && *played ? std::string("MTT ") + played : "MUSA";
  return "Emulated " + model + " GPU " + std::to_string(card) + " (CPU)";
}

// What one process takes of a card. It is the content of a file in memory, which other processes can find
// among this one's open files.
struct Usage {
  std::atomic<size_t> bytes;
  std::atomic<int> busy_streams;

  static std::string file_name(int card) { return "musa-card-" + std::to_string(card); }
};

}  // namespace musa::emulator
