// A generator is a seed and an offset, stored as CUDA's is, so that saved states move between the two.
#include <ATen/EmptyTensor.h>
#include <ATen/core/PhiloxRNGEngine.h>

#include "graph.h"

namespace musabridge {
namespace {

class GeneratorImpl final : public c10::GeneratorImpl {
 public:
  explicit GeneratorImpl(c10::DeviceIndex device)
      : c10::GeneratorImpl(c10::Device(kMusa, device), c10::DispatchKeySet(c10::DispatchKey::PrivateUse1)) {}

  void set_current_seed(uint64_t seed) override { *state_ = {seed, 0}; }
  uint64_t current_seed() const override { return state_->seed; }
  void set_offset(uint64_t offset) override {
    TORCH_CHECK(offset % 4 == 0, "offset must be a multiple of 4");
    state_->offset = offset;
  }
  uint64_t get_offset() const override { return state_->offset; }

  uint64_t seed() override {
    set_current_seed(c10::detail::getNonDeterministicRandom(true));
    return state_->seed;
  }

  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    const at::TensorBase bytes = at::detail::empty_cpu({sizeof(PhiloxState)}, at::kByte);
    std::memcpy(bytes.mutable_data_ptr(), state_.get(), sizeof(PhiloxState));
    return bytes.getIntrusivePtr();
  }

  void set_state(const c10::TensorImpl& bytes) override {
    at::detail::check_rng_state(bytes);
    TORCH_CHECK(bytes.numel() == sizeof(PhiloxState), "RNG state is wrong size");
    std::memcpy(state_.get(), bytes.data(), sizeof(PhiloxState));
  }

  c10::intrusive_ptr<c10::GeneratorImpl> graphsafe_get_state() const override {
    auto sharer = c10::make_intrusive<GeneratorImpl>(device().index());
    sharer->state_ = state_;
    return sharer;
  }

  void graphsafe_set_state(const c10::intrusive_ptr<c10::GeneratorImpl>& other) override {
    const auto* own_kind = dynamic_cast<const GeneratorImpl*>(other.get());
    TORCH_CHECK(own_kind, "Expected a generator of a GPU");
    state_ = own_kind->state_;
  }

 private:
  GeneratorImpl* clone_impl() const override {
    auto* copy = new GeneratorImpl(device().index());
    *copy->state_ = *state_;
    return copy;
  }

  std::shared_ptr<PhiloxState> state_ =
      std::make_shared<PhiloxState>(PhiloxState{c10::default_rng_seed_val, 0});
};

at::Generator checked_generator(const std::optional<at::Generator>& given) {
  const at::Generator& generator = given && given->defined() ? *given : default_generator();
  TORCH_CHECK(generator.device().type() == kMusa, "Expected a 'cuda' device type for generator but found '",
              generator.device().type(), "'");
  return generator;
}

}  // namespace

at::Generator make_generator(c10::DeviceIndex device) { return at::make_generator<GeneratorImpl>(device); }

// There is one for every possible device, so that seeding needs no word with the runtime.
const at::Generator& default_generator(c10::DeviceIndex device) {
  static const auto& generators = *[] {
    auto* all = new std::vector<at::Generator>;
    for (c10::DeviceIndex index = 0; index < kMaxDevices; ++index)
      all->emplace_back(make_generator(index)).seed();
    return all;
  }();
  return generators.at(device == -1 ? current_device() : device);
}

PhiloxState advance_generator(const std::optional<at::Generator>& given, uint64_t increment) {
  at::Generator generator = checked_generator(given);
  std::lock_guard lock(generator.mutex());
  const PhiloxState state = {generator.current_seed(), generator.get_offset()};
  generator.set_offset(state.offset + (increment + 3) / 4 * 4);
  return state;
}

at::Generator share_state(const std::optional<at::Generator>& generator) {
  return checked_generator(generator).graphsafe_get_state();
}

int64_t* advance_generator_at_replay(const at::Generator& generator, uint64_t increment) {
  Graph* graph = Graph::capturing();
  TORCH_CHECK(graph, "Random numbers can be captured only by torch.cuda.CUDAGraph.");
  const auto upload = [increment, shared = share_state(generator)](const at::Tensor& pair) {
    const PhiloxState state = advance_generator(shared, increment);
    MUSABRIDGE_CHECK(musaMemcpyAsync(pair.data_ptr(), &state, sizeof state, musaMemcpyHostToDevice,
                                     handle_of(current_stream())));
  };
  return graph->refilled({2}, at::kLong, upload).data_ptr<int64_t>();
}

uint64_t next_seed(const std::optional<at::Generator>& generator) {
  const PhiloxState state = advance_generator(generator, 4);
  at::Philox4_32 engine(state.seed, 0, state.offset);
  const uint64_t high = engine();
  return high << 32 | engine();
}

}  // namespace musabridge
