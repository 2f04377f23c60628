// The CPU emulator's cards. Each process has cards of its own, so one without the runtime, such as
// nvidia-smi, is shown those of its nearest ancestor that uses them.
#include <dlfcn.h>
#include <fcntl.h>

#include <filesystem>
#include <fstream>
#include <thread>

#include "../../csrc/cpu/cards.h"
#include "sensors.h"

namespace musa::emulator {
namespace {

namespace fs = std::filesystem;

std::string parent_of(const std::string& process) {
  std::ifstream status("/proc/" + process + "/status");
  for (std::string word; status >> word;) {
    if (word == "PPid:" && status >> word) return word;
  }
  return "0";
}

// The descriptor of the card's Usage, or -1 if it is unused.
int open_usage(int card) {
  const bool has_runtime = dlopen("libmusart.so", RTLD_LAZY | RTLD_NOLOAD);
  for (std::string process = "self"; process != "0"; process = has_runtime ? "0" : parent_of(process)) {
    std::error_code hidden, closed;
    for (fs::directory_iterator each("/proc/" + process + "/fd", hidden), end; !hidden && each != end;
         each.increment(hidden)) {
      if (fs::read_symlink(*each, closed) == card_path(card))
        return open(each->path().c_str(), O_RDONLY | O_CLOEXEC);
    }
  }
  return -1;
}

// The mean of what `field` gives, over some samples a millisecond apart.
template <class Field>
uint64_t sample(int card, int samples, const Field& field) {
  const int file = open_usage(card);
  if (file < 0) return 0;
  uint64_t sum = 0;
  for (int taken = 0; taken < samples; ++taken) {
    if (taken) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    if (Usage usage; pread(file, &usage, sizeof usage, 0) == sizeof usage) sum += field(usage);
  }
  close(file);
  return sum / samples;
}

uint64_t utilization(int card) {
  return sample(card, 20, [](const Usage& usage) { return usage.busy_streams > 0 ? 100 : 0; });
}

}  // namespace

int count_cards() { return std::max(0, installed_cards()); }

std::string card_name(int card) { return name_of(card); }

std::string card_path(int card) { return "/memfd:" + Usage::file_name(card) + " (deleted)"; }

std::optional<uint64_t> measure(int card, Quantity quantity) {
  using enum Quantity;
  switch (quantity) {
    case kTotalMemory:
      return memory_per_device();
    case kUsedMemory:
      return sample(card, 1, [](const Usage& usage) { return usage.bytes.load(); });
    case kUtilization:
    case kMemoryUtilization:
      return utilization(card);
    case kClock:
    case kMaxClock:
      return kClockKhz / 1000;
    case kMemoryClock:
    case kMaxMemoryClock:
      return kMemoryClockKhz / 1000;
    // There are no sensors, so these three are models that rise with the load.
    case kTemperature:
      return 35 + utilization(card) * 40 / 100;
    case kPower:
      return 30'000 + utilization(card) * 2'000;
    case kFanSpeed:
      return 30 + utilization(card) / 2;
    case kBusWidth:
      return kMemoryBusBits;
    case kPciBus:
      return bus_of(card);
    case kPciDomain:
    case kPciDevice:
      return 0;
  }
  return std::nullopt;
}

}  // namespace musa::emulator
