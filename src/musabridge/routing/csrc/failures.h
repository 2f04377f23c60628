// How a check that fails on the device, and can only set a number there, reaches the user.
#pragma once

#include <c10/util/StringUtil.h>

#include <cstdio>
#include <unordered_map>

namespace musabridge {

class FailureCodes {
 public:
  // Never 0. A size, unless 0, ends the message.
  int64_t encode(std::string message, int64_t size) {
    return number_of(std::move(message)) + size * kMaxMessages;
  }

  std::string decode(int64_t code) const {
    return c10::str("MUSA error: device-side assert triggered in ", messages_.at(code % kMaxMessages),
                    code >= kMaxMessages ? c10::str(" ", code / kMaxMessages) : "",
                    "\n  Remedy: correct that operator's input, such as an embedding's ids or a loss's "
                    "targets. Run with MUSA_LAUNCH_BLOCKING=1 to stop at the call.");
  }

 private:
  // kernels/csrc/launch.muh has this number too.
  static constexpr int64_t kMaxMessages = 1 << 16;

  int64_t number_of(std::string message) {
    const auto next = std::ssize(messages_);
    if (next == kMaxMessages && !numbers_.contains(message)) return 1;
    const auto [known, is_new] = numbers_.try_emplace(message, next);
    if (is_new) messages_.push_back(std::move(message));
    return known->second;
  }

  std::vector<std::string> messages_ = {"", "an operator"};
  std::unordered_map<std::string, int64_t> numbers_;
};

// Reports a failure at exit, if no wait has told the program of it.
inline void fail_at_exit(const char* failure) {
  std::fprintf(stderr, "%s\n", failure);
  // The process must not end at once, because Python has yet to close the program's files.
  std::atexit([] {
    std::fflush(nullptr);
    std::_Exit(1);
  });
}

}  // namespace musabridge
