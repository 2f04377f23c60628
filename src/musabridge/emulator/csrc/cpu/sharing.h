// Memory and events that other processes can open. They lie in one file, which a handle points into.
#pragma once

#include "allocations.h"

namespace musa::emulator {

// A part of some process's file.
struct Region {
  pid_t process;
  int file;
  // Tells that file from a later one with the same numbers.
  uint64_t token;
  off_t offset;
  size_t size;
};

class SharedEvent : public std::enable_shared_from_this<SharedEvent> {
 public:
  static musaError_t create(std::shared_ptr<SharedEvent>& event);
  static musaError_t open(const musaIpcEventHandle_t& handle, std::shared_ptr<SharedEvent>& event);
  ~SharedEvent();

  musaIpcEventHandle_t handle() const;
  // Begins a record. The work that is returned completes it.
  Work record();
  // Reached once the latest record, by any process, is complete.
  Position position();

 private:
  struct State {
    std::atomic<uint64_t> recorded, completed;
    std::atomic<pid_t> recorder;
  };

  static musaError_t map(const Region& region, std::shared_ptr<SharedEvent>& event);

  Region region_;
  State* state_;
  std::mutex mutex_;
  // Waits for the other processes.
  std::shared_ptr<Queue> watcher_ = std::make_shared<Queue>();
  uint64_t watched_ = 0;
};

}  // namespace musa::emulator
