// Kineto's headers include fmt, which some builds of torch do not ship. They use this much of it.
#pragma once

#include <sstream>
#include <string>
#include <string_view>

namespace fmt {
inline namespace musabridge_subset {

template <class... Values>
std::string format(std::string_view pattern, const Values&... values) {
  std::ostringstream text;
  const auto fill_next = [&](const auto& value) {
    const size_t place = pattern.find("{}");
    text << pattern.substr(0, place) << value;
    pattern.remove_prefix(place + 2);
  };
  (fill_next(values), ...);
  text << pattern;
  return text.str();
}

}  // namespace musabridge_subset
}  // namespace fmt
