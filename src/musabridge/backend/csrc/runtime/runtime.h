// Between the backend's own files.
#pragma once

#include <c10/core/Allocator.h>
#include <c10/core/Storage.h>
#include <musabridge/backend.h>

namespace musabridge {

constexpr int kMaxDevices = 64;

// The first use of a device. Throws if there is none, or if this is a forked child of such a process.
void initialize();
bool is_initialized();
bool is_in_bad_fork();
// Resolves -1 and checks the range.
c10::DeviceIndex checked_device(c10::DeviceIndex device);
void set_device(c10::DeviceIndex device);

// Interprets the answer to a stream or event query.
bool is_ready(musaError_t query);
musaEvent_t record_event(c10::Stream stream);
// If the event has been reached, destroys it and says so.
bool retire_if_reached(musaEvent_t event);

at::Generator make_generator(c10::DeviceIndex device);
// A well-mixed seed, used by no other draw from this generator.
uint64_t next_seed(const std::optional<at::Generator>& generator);

c10::Allocator* pinned_allocator();
bool is_pinned(const void* pointer);
// Keeps host memory alive until the stream has passed the copy that was just queued on it.
void hold_until_done(c10::Storage host_memory, c10::Stream stream);
void release_cached_pinned_memory();

void resize_storage(const c10::Storage& storage, size_t bytes);
void register_device();

}  // namespace musabridge
