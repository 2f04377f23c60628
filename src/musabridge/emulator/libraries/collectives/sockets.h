// The ranks of a communicator, each joined to each by TCP.
#pragma once

#include <mccl.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

namespace musa::emulator {

// Point-to-point messages have their own connections, so that they may overtake collectives.
enum Lane { kCollective, kPointToPoint, kLanes };

struct Message {
  Lane lane;
  int peer;
  bool is_sent;
  char* bytes;
  size_t size;
  // Both ends must agree on this and on the size.
  uint64_t label = 0;
};

class Socket {
 public:
  Socket() = default;
  // Throws if `descriptor` is a failed call's result.
  explicit Socket(int descriptor);
  Socket(Socket&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  Socket& operator=(Socket&& other) noexcept { return std::swap(descriptor_, other.descriptor_), *this; }
  ~Socket();
  operator int() const { return descriptor_; }

 private:
  int descriptor_ = -1;
};

// Failures are exceptions.
class Mesh {
 public:
  // Starts a thread at which the ranks will meet.
  static mcclUniqueId open_meeting();
  Mesh(const mcclUniqueId& meeting, int rank, int size);
  // Moves all of them at once, and in order where they share a connection.
  void exchange(const std::vector<Message>& messages, const std::atomic<bool>& is_cancelled) const;

 private:
  int rank_;
  std::vector<std::array<Socket, kLanes>> peers_;
  // The far ends of this rank's connections to itself.
  std::array<Socket, kLanes> echoes_;
};

}  // namespace musa::emulator
