// The emulated devices, and which of them a process sees.
#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <sstream>
#include <thread>
#include <vector>

#include "capture.h"

namespace musa::emulator {
namespace {

std::atomic<bool> entered = false, forked = false;
thread_local int selected_device = 0;

const Card* find_card(const char* name) {
  static constexpr Card kCards[] = {MUSA_EMULATOR_CARDS};
  for (const Card& card : kCards) {
    if (std::strcmp(card.name, name ? name : "") == 0) return &card;
  }
  return nullptr;
}

// As with CUDA, the list ends at its first invalid entry, and a repeated entry hides every device.
std::vector<int> read_mask() {
  const long installed = installed_cards();
  std::vector<int> cards;
  const char* mask = std::getenv("MUSA_VISIBLE_DEVICES");
  if (!mask) {
    for (int card = 0; card < installed; ++card) cards.push_back(card);
    return cards;
  }
  std::istringstream entries(mask);
  for (std::string entry; std::getline(entries, entry, ',');) {
    int card;
    if (std::sscanf(entry.c_str(), "%d", &card) != 1 || card < 0 || card >= installed) break;
    if (std::count(cards.begin(), cards.end(), card)) return {};
    cards.push_back(card);
  }
  return cards;
}

const std::vector<int>& fixed_mask() {
  static const auto* cards = [] {
    // The workers do not survive a fork, so a child must fail where it would wait for ever.
    pthread_atfork(nullptr, nullptr, [] { forked = true; });
    std::atexit(musaEmulatorShutdown);
    entered = true;
    return new std::vector<int>(read_mask());
  }();
  return *cards;
}

musaError_t enter_device(int device) {
  RETURN_IF_FAILED(enter());
  return remember(device >= 0 && device < visible_devices() ? musaSuccess : musaErrorInvalidDevice);
}

}  // namespace

const Card* played_card() {
  static const Card* card = find_card(std::getenv("MUSABRIDGE_EMULATOR_CARD"));
  return card;
}

musaError_t enter() {
  if (forked) return musaErrorInitializationError;
  if (device_work_stopped()) return musaErrorMusartUnloading;
  if (!played_card()) return poison(musaErrorInvalidValue, "MUSABRIDGE_EMULATOR_CARD names no known card");
  return fixed_mask().empty() ? musaErrorNoDevice : poisoned();
}

int visible_devices() { return static_cast<int>(entered ? fixed_mask().size() : read_mask().size()); }

int current_device() { return selected_device; }

Usage& usage_of(int device) {
  static auto& usages = *new std::vector<std::pair<std::once_flag, Usage*>>(fixed_mask().size());
  auto& [once, usage] = usages[device];
  std::call_once(once, [&usage = usage, device] {
    const int file = memfd_create(Usage::file_name(fixed_mask()[device]).c_str(), MFD_CLOEXEC);
    void* page = file < 0 || ftruncate(file, sizeof(Usage))
                     ? MAP_FAILED
                     : mmap(nullptr, sizeof(Usage), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    usage = page == MAP_FAILED ? new Usage() : static_cast<Usage*>(page);
  });
  return *usage;
}

musaError_t platform_error(bool) { return musaSuccess; }

}  // namespace musa::emulator

using namespace musa::emulator;

void musaEmulatorShutdown() {
  if (!forked) stop_device_work();
}

musaError_t musaGetDeviceCount(int* count) {
  *count = visible_devices();
  return remember(*count ? musaSuccess : musaErrorNoDevice);
}

musaError_t musaGetDevice(int* device) {
  if (forked) return remember(musaErrorInitializationError);
  *device = selected_device;
  return musaSuccess;
}

musaError_t musaSetDevice(int device) {
  RETURN_IF_FAILED(enter_device(device));
  selected_device = device;
  return musaSuccess;
}

musaError_t musaGetDeviceProperties(musaDeviceProp* properties, int device) {
  RETURN_IF_FAILED(enter_device(device));
  const Card* card = played_card();
  static const int cores = static_cast<int>(std::max(1u, std::thread::hardware_concurrency()));
  *properties = {
      .name = "",
      .totalGlobalMem = memory_per_device(),
      .totalConstMem = 64 << 10,
      .sharedMemPerBlock = card->shared_kib << 10,
      .sharedMemPerBlockOptin = card->most_shared_kib << 10,
      .sharedMemPerMultiprocessor = card->most_shared_kib << 10,
      .major = card->major,
      .minor = card->minor,
      .warpSize = card->warp_size,
      .clockRate = kClockKhz,
      .multiProcessorCount = cores,
      .maxThreadsPerBlock = 1024,
      .maxThreadsPerMultiProcessor = 2048,
      .maxThreadsDim = {1024, 1024, 64},
      .maxGridSize = {2147483647, 65535, 65535},
      .regsPerBlock = 64 << 10,
      .regsPerMultiprocessor = 64 << 10,
      .l2CacheSize = 1 << 20,
      .integrated = 0,
      .isMultiGpuBoard = 0,
      .memoryClockRate = kMemoryClockKhz,
      .memoryBusWidth = kMemoryBusBits,
      .pciDomainID = 0,
      .pciBusID = bus_of(fixed_mask()[device]),
      .pciDeviceID = 0,
  };
  std::snprintf(properties->name, sizeof properties->name, "%s", name_of(fixed_mask()[device]).c_str());
  return musaSuccess;
}

musaError_t musaDeviceCanAccessPeer(int* can_access, int device, int peer) {
  RETURN_IF_FAILED(enter_device(device));
  *can_access = 0;  // Kernels resolve pointers on the current device alone.
  return enter_device(peer);
}

musaError_t musaDeviceSynchronize() {
  RETURN_IF_FAILED(enter());
  RETURN_IF_FAILED(refuse_if_device_is_capturing(selected_device));
  drain(selected_device);
  land_peer_copies(selected_device);
  return remember(poisoned());
}
