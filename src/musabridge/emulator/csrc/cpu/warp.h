// A warp whose threads are fibers: which of them can go on, and what they exchange.
#pragma once

#include <algorithm>
#include <utility>

#include "fiber.h"
#include "grid.h"

namespace musa_emulated {

inline uint32_t bit(unsigned lane) { return uint32_t{1} << lane; }

// The lanes of a set, lowest first.
struct Lanes {
  uint32_t rest;
  Lanes begin() const { return *this; }
  Lanes end() const { return {0}; }
  unsigned operator*() const { return __builtin_ctz(rest); }
  void operator++() { rest &= rest - 1; }
  bool operator==(const Lanes&) const = default;
};

struct Thread {
  Fiber fiber;
  // The lane that runs after this one, if that is known.
  Thread* next;
  // What it waits for. Lanes meet if this is equal.
  uint64_t meeting;
  uint64_t value, result;
  uint3 index;
  unsigned source;

  Meeting kind() const { return static_cast<Meeting>(meeting >> 32); }
  uint32_t mask() const { return meeting; }
};

struct Warp {
  Thread lanes[kWarpSize];
  // Sets of lanes. The last two are as `sort_out` found them.
  uint32_t alive, unstarted, ready, linked, at_barrier, spinning;

  uint32_t with_equal(uint64_t Thread::* field, uint32_t among, uint64_t wanted) const {
    uint64_t differences = 0;
#pragma GCC unroll 32
    for (const Thread& thread : lanes) differences |= thread.*field ^ wanted;
    if (!differences) return among;
    uint32_t found = 0;
    for (unsigned lane : Lanes{among}) found |= uint32_t{lanes[lane].*field == wanted} << lane;
    return found;
  }

  // Once all lanes wait: readies each complete group, or failing that those at the lowest place to converge
  // at.
  void sort_out() {
    uint32_t converged = 0, lowest = UINT32_MAX;
    at_barrier = spinning = 0;
    for (uint32_t rest = alive, group; rest; rest &= ~group) {
      const Thread& first = lanes[*Lanes{rest}];
      group = with_equal(&Thread::meeting, rest, first.meeting);
      if (first.kind() == Meeting::kBarrier) {
        at_barrier = group;
      } else if (first.kind() == Meeting::kSpin) {
        spinning = group;
      } else if (first.kind() == Meeting::kConverge) {
        if (first.mask() <= lowest) lowest = first.mask(), converged = group;
      } else if (const uint32_t strays = group & ~first.mask()) {
        builtins::threadIdx = lanes[*Lanes{strays}].index;
        abandon(musaErrorLaunchFailure, "the mask of a shuffle or vote omits its caller");
      } else if (group == (first.mask() & alive)) {
        exchange(first.kind(), group);
        ready |= group;
      }
    }
    if (ready) return;
    ready = converged;
    for (unsigned lane : Lanes{converged}) lanes[lane].result = converged;
  }

  // Chains the ready lanes, so that each can go straight on to the next. Returns the first.
  Thread* take_ready() {
    if (ready != linked) {
      for (unsigned lane : Lanes{ready}) {
        const uint32_t later = ready >> lane >> 1;
        lanes[lane].next = later ? &lanes[lane + 1 + *Lanes{later}] : nullptr;
      }
    }
    linked = std::exchange(ready, 0);
    return &lanes[*Lanes{linked}];
  }

 private:
  void exchange(Meeting kind, uint32_t group) {
    if (kind == Meeting::kShuffle && group == UINT32_MAX) {
#pragma GCC unroll 32
      for (Thread& thread : lanes) thread.result = lanes[thread.source].value;
      return;
    }
    const uint32_t ballot = kind == Meeting::kBallot ? with_equal(&Thread::value, group, 1) : 0;
    for (unsigned lane : Lanes{group}) {
      Thread& thread = lanes[lane];
      if (kind == Meeting::kShuffle) {
        thread.result = group & bit(thread.source) ? lanes[thread.source].value : 0;
      } else {
        thread.result = kind == Meeting::kBallot ? ballot : with_equal(&Thread::value, group, thread.value);
      }
    }
  }
};

}  // namespace musa_emulated
