// Graph nodes of our own: one runs a Rust closure on MLX's CPU stream, one throws for fault drills.

#include <algorithm>
#include <cstring>
#include <stdexcept>

#include "mlx-bridge/src/ffi.rs.h"
#include "mlx/backend/cpu/encoder.h"
#include "mlx/ops.h"
#include "mlx/primitives.h"

namespace mlx_bridge {

namespace {

class CpuPrimitive : public mx::UnaryPrimitive {
 public:
  CpuPrimitive() : UnaryPrimitive(mx::default_stream(mx::Device::cpu)) {}

  void eval_gpu(const ArrayList&, mx::array&) override {
    throw std::logic_error("a CPU primitive was put on a GPU stream");
  }
};

class RustKernel : public CpuPrimitive {
 public:
  explicit RustKernel(rust::Box<Job> job) : job_(std::make_shared<rust::Box<Job>>(std::move(job))) {}

  const char* name() const override { return "RustKernel"; }

  // Runs on the thread that evaluates, maybe before the inputs are computed. MLX keeps the inputs'
  // buffers alive for the task; the output's is held here, in case its array is dropped first.
  void eval_cpu(const ArrayList& inputs, mx::array& out) override {
    out.set_data(mx::allocator::malloc(out.nbytes()));
    std::vector<rust::Slice<const uint8_t>> sources;
    for (const auto& input : inputs) {
      sources.emplace_back(input.data<uint8_t>(), input.nbytes());
    }
    rust::Slice<uint8_t> target(out.data<uint8_t>(), out.nbytes());
    mx::cpu::get_command_encoder(stream()).dispatch(
        [job = job_, sources = std::move(sources), target, buffer = out.data_shared_ptr()] {
          std::memset(target.data(), 0, target.size());
          run_job(**job, {sources.data(), sources.size()}, target);
        });
  }

 private:
  std::shared_ptr<rust::Box<Job>> job_;
};

class Throw : public CpuPrimitive {
 public:
  Throw(std::string message, bool standard) : message_(std::move(message)), standard_(standard) {}

  const char* name() const override { return "Throw"; }

  void eval_cpu(const ArrayList&, mx::array&) override {
    if (standard_) {
      throw std::runtime_error(message_);
    }
    throw message_;
  }

 private:
  std::string message_;
  bool standard_;
};

} // namespace

Owned kernel(rust::Box<Job> job, const ArrayList& inputs, Dims shape, Dtype dtype) {
  if (std::any_of(shape.begin(), shape.end(), [](auto length) { return length < 0; })) {
    throw std::invalid_argument("the shape is out of range");
  }
  ArrayList dense;
  for (const auto& input : inputs) {
    dense.push_back(mx::contiguous(input));
  }
  return own(mx::array(to_mlx(shape), to_mlx(dtype), std::make_shared<RustKernel>(std::move(job)), std::move(dense)));
}

void throw_now(rust::Str message) { throw std::runtime_error(std::string(message)); }

Owned throw_when_scheduled(const RawArray& a, rust::Str message, bool standard) {
  return own(mx::array(a.shape(), a.dtype(), std::make_shared<Throw>(std::string(message), standard), {a}));
}

} // namespace mlx_bridge
