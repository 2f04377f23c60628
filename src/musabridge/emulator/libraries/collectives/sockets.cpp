#include "sockets.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <strings.h>
#include <unistd.h>

#include <cstring>
#include <deque>
#include <map>
#include <random>
#include <sstream>
#include <system_error>
#include <thread>

namespace musa::emulator {
namespace {

struct Meeting {
  uint64_t key;
  sockaddr_in address;
};

// The first thing on each connection.
struct Greeting {
  uint64_t key;
  int rank, size, lane;
  sockaddr_in address;
};

void require(bool holds, const char* action) {
  if (!holds) throw std::system_error(errno, std::generic_category(), action);
}

// NCCL's form: beginnings of names; whole names after `=`; all the others after `^`.
bool matches(std::string pattern, const std::string& name) {
  const bool is_inverted = pattern.starts_with('^');
  const bool is_exact = pattern.erase(0, is_inverted).starts_with('=');
  std::istringstream entries(pattern.substr(is_exact));
  for (std::string entry; std::getline(entries, entry, ',');) {
    if (!entry.empty() && (is_exact ? name == entry : name.starts_with(entry))) return !is_inverted;
  }
  return is_inverted;
}

// Loopback, unless another is asked for.
std::pair<std::string, sockaddr_in> choose_interface() {
  const char* given = std::getenv("MCCL_SOCKET_IFNAME");
  const std::string pattern = given && *given ? given : "=lo";
  ifaddrs* all;
  require(getifaddrs(&all) == 0, "listing the network interfaces");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(all, freeifaddrs);
  for (const ifaddrs* each = all; each; each = each->ifa_next) {
    if (each->ifa_addr && each->ifa_addr->sa_family == AF_INET && matches(pattern, each->ifa_name))
      return {each->ifa_name, *reinterpret_cast<const sockaddr_in*>(each->ifa_addr)};
  }
  throw std::runtime_error("no interface with an IPv4 address matches MCCL_SOCKET_IFNAME=" + pattern);
}

// Fills in the port.
Socket listen_at(sockaddr_in& address) {
  Socket listener(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  socklen_t size = sizeof address;
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  address.sin_port = 0;
  require(!bind(listener, generic, size) && !listen(listener, SOMAXCONN) &&
              !getsockname(listener, generic, &size),
          "listening for the other ranks");
  return listener;
}

// How many bytes have moved.
size_t move_some(int connection, bool is_sent, void* bytes, size_t size, int flags) {
  const ssize_t moved =
      is_sent ? send(connection, bytes, size, flags | MSG_NOSIGNAL) : recv(connection, bytes, size, flags);
  if (moved == 0) throw std::runtime_error("a rank has closed its connection");
  require(moved > 0 || errno == EAGAIN || errno == EINTR, "a rank's connection has broken");
  return std::max<ssize_t>(moved, 0);
}

void move_all(int connection, bool is_sent, void* bytes, size_t size) {
  for (size_t done = 0; done < size;)
    done += move_some(connection, is_sent, static_cast<char*>(bytes) + done, size - done, 0);
}

Socket without_delay(Socket connection) {
  const int yes = 1;
  setsockopt(connection, IPPROTO_TCP, TCP_NODELAY, &yes, sizeof yes);
  return connection;
}

Socket greet(const sockaddr_in& address, Greeting greeting) {
  Socket connection(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  require(
      !TEMP_FAILURE_RETRY(connect(connection, reinterpret_cast<const sockaddr*>(&address), sizeof address)),
      "connecting to a rank");
  move_all(connection, true, &greeting, sizeof greeting);
  return without_delay(std::move(connection));
}

Socket admit(const Socket& listener, uint64_t key, Greeting& greeting) {
  Socket connection(TEMP_FAILURE_RETRY(accept4(listener, nullptr, nullptr, SOCK_CLOEXEC)));
  move_all(connection, false, &greeting, sizeof greeting);
  if (greeting.key != key) throw std::runtime_error("a connection has come from outside the communicator");
  return without_delay(std::move(connection));
}

// Tells each rank where the others listen. If it fails, they see their connections close.
void host_meeting(Socket listener, uint64_t key) try {
  std::map<int, Socket> ranks;
  std::vector<sockaddr_in> addresses;
  do {
    Greeting greeting;
    Socket connection = admit(listener, key, greeting);
    if (ranks.empty()) addresses.resize(greeting.size);
    if (std::ssize(addresses) != greeting.size || !ranks.emplace(greeting.rank, std::move(connection)).second)
      throw std::runtime_error("the ranks disagree on their number, or two have the same");
    addresses.at(greeting.rank) = greeting.address;
  } while (ranks.size() < addresses.size());
  for (const auto& [rank, connection] : ranks)
    move_all(connection, true, addresses.data(), addresses.size() * sizeof addresses[0]);
} catch (const std::exception& error) {
  std::fprintf(stderr, "MCCL WARN %s\n", error.what());
}

// A message on its way: first its header, and then its bytes.
struct Progress {
  using Header = std::array<uint64_t, 2>;

  explicit Progress(const Message& given) : message(given), header{given.size, given.label} {}

  // Whether it is complete.
  bool advance(int connection) {
    for (size_t moved = 1; moved && done < sizeof header + message.size; done += moved) {
      const bool is_header = done < sizeof header;
      if (!is_header) check_header();
      char* next =
          is_header ? reinterpret_cast<char*>(&header) + done : message.bytes + (done - sizeof header);
      const size_t left = sizeof header + (is_header ? 0 : message.size) - done;
      moved = move_some(connection, message.is_sent, next, left, MSG_DONTWAIT);
    }
    return done == sizeof header + message.size && (check_header(), true);
  }

  void check_header() const {
    if (header != Header{message.size, message.label})
      throw std::runtime_error("the ranks' calls differ in their kind, type or size");
  }

  const Message& message;
  Header header;
  size_t done = 0;
};

}  // namespace

Socket::Socket(int descriptor) : descriptor_(descriptor) { require(descriptor >= 0, "opening a socket"); }

Socket::~Socket() {
  if (descriptor_ >= 0) close(descriptor_);
}

mcclUniqueId Mesh::open_meeting() {
  std::random_device random;
  Meeting meeting = {uint64_t{random()} << 32 | random(), choose_interface().second};
  std::thread(host_meeting, listen_at(meeting.address), meeting.key).detach();
  mcclUniqueId id = {};
  std::memcpy(&id, &meeting, sizeof meeting);
  return id;
}

Mesh::Mesh(const mcclUniqueId& id, int rank, int size) : rank_(rank), peers_(size) {
  Meeting meeting;
  std::memcpy(&meeting, &id, sizeof meeting);
  if (meeting.address.sin_family != AF_INET) throw std::runtime_error("the id is not from mcclGetUniqueId");
  auto [interface, own] = choose_interface();
  const Socket listener = listen_at(own);
  std::vector<sockaddr_in> addresses(size);
  move_all(greet(meeting.address, {meeting.key, rank, size, 0, own}), false, addresses.data(),
           size * sizeof own);

  for (int lane = 0; lane < kLanes; ++lane) {
    for (int peer = 0; peer <= rank; ++peer)
      peers_[peer][lane] = greet(addresses[peer], {meeting.key, rank, size, lane, own});
  }
  for (int left = (size - rank) * kLanes; left; --left) {
    Greeting greeting;
    Socket connection = admit(listener, meeting.key, greeting);
    (greeting.rank == rank ? echoes_ : peers_.at(greeting.rank)).at(greeting.lane) = std::move(connection);
  }
  const char* debug = std::getenv("MCCL_DEBUG");
  if (debug && (!strcasecmp(debug, "INFO") || !strcasecmp(debug, "TRACE")))
    dprintf(STDOUT_FILENO, "MCCL INFO rank %d of %d is connected over %s\n", rank, size, interface.c_str());
}

void Mesh::exchange(const std::vector<Message>& messages, const std::atomic<bool>& is_cancelled) const {
  std::map<std::pair<int, short>, std::deque<Progress>> queues;
  for (const Message& each : messages) {
    const auto& lanes = each.peer == rank_ && !each.is_sent ? echoes_ : peers_[each.peer];
    queues[{lanes[each.lane], each.is_sent ? POLLOUT : POLLIN}].emplace_back(each);
  }
  while (!is_cancelled) {
    std::vector<pollfd> awaited;
    for (auto& [way, queue] : queues) {
      while (!queue.empty() && queue.front().advance(way.first)) queue.pop_front();
      if (!queue.empty()) awaited.push_back({way.first, way.second, 0});
    }
    if (awaited.empty()) return;
    poll(awaited.data(), awaited.size(), /*milliseconds=*/20);
  }
}

}  // namespace musa::emulator
