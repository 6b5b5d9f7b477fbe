// One line of MLX behind each function of src/ffi.rs. Operations run on the thread's default stream.

#include <algorithm>
#include <cstring>
#include <iterator>
#include <stdexcept>

#include "mlx-bridge/src/ffi.rs.h"
#include "mlx/config.h"
#include "mlx/fast.h"
#include "mlx/memory.h"
#include "mlx/ops.h"
#include "mlx/transforms.h"
#include "mlx/version.h"

namespace mlx_bridge {

namespace {

// In the order of Dtype.
constexpr mx::Dtype DTYPES[] = {mx::bool_, mx::uint8, mx::uint32, mx::int32, mx::float16, mx::bfloat16, mx::float32};

[[noreturn]] void unknown(const char* what) {
  throw std::invalid_argument(std::string("unknown ") + what);
}

} // namespace

// MLX does not check the indices of a gather or scatter, and one out of range is a segfault.
mx::array clamped(const RawArray& indices, const RawArray& a) {
  if (a.shape(0) == 0) {
    throw std::invalid_argument("cannot index an empty array");
  }
  return mx::minimum(mx::astype(indices, mx::uint32), mx::array(a.shape(0) - 1, mx::uint32));
}

mx::Dtype to_mlx(Dtype dtype) {
  if (size_t(dtype) >= std::size(DTYPES)) {
    unknown("dtype");
  }
  return DTYPES[size_t(dtype)];
}

std::unique_ptr<ArrayList> new_list() { return std::make_unique<ArrayList>(); }
void push(ArrayList& list, const RawArray& a) { list.push_back(a); }
Owned item(const ArrayList& list, size_t index) { return own(list.at(index)); }

Dims shape(const RawArray& a) noexcept { return {a.shape().data(), a.ndim()}; }

Dtype dtype(const RawArray& a) {
  auto found = std::find(std::begin(DTYPES), std::end(DTYPES), a.dtype());
  if (found == std::end(DTYPES)) {
    unknown("dtype");
  }
  return Dtype(found - std::begin(DTYPES));
}

Owned from_bytes(rust::Slice<const uint8_t> bytes, Dims shape, Dtype dtype) {
  size_t size = to_mlx(dtype).size();
  for (auto length : shape) {
    if (length < 0 || __builtin_mul_overflow(size, size_t(length), &size)) {
      throw std::invalid_argument("the shape is out of range");
    }
  }
  if (size != bytes.size()) {
    throw std::invalid_argument("the data does not have the size of its shape");
  }
  mx::array a(mx::allocator::malloc(size), to_mlx(shape), to_mlx(dtype));
  std::copy_n(bytes.data(), size, a.data<uint8_t>());
  return own(std::move(a));
}

Owned zeros(Dims shape, Dtype dtype) { return own(mx::zeros(to_mlx(shape), to_mlx(dtype))); }
Owned arange(int32_t stop, Dtype dtype) { return own(mx::arange(double(stop), to_mlx(dtype))); }

Owned astype(const RawArray& a, Dtype dtype) { return own(mx::astype(a, to_mlx(dtype))); }
Owned reshape(const RawArray& a, Dims shape) { return own(mx::reshape(a, to_mlx(shape))); }
Owned swap_axes(const RawArray& a, int32_t first, int32_t second) { return own(mx::swapaxes(a, first, second)); }

Owned slice(const RawArray& a, size_t axis, int32_t start, int32_t stop) {
  mx::Shape from(a.ndim(), 0), to = a.shape();
  from.at(axis) = start;
  to.at(axis) = stop;
  return own(mx::slice(a, std::move(from), std::move(to)));
}

Owned slice_update(const RawArray& a, const RawArray& update, size_t axis, int32_t start) {
  mx::Shape from(a.ndim(), 0), to = a.shape();
  from.at(axis) = start;
  to.at(axis) = start + update.shape().at(axis);
  return own(mx::slice_update(a, update, std::move(from), std::move(to)));
}

Owned concatenate(const ArrayList& parts, int32_t axis) { return own(mx::concatenate(parts, axis)); }
Owned take(const RawArray& a, const RawArray& indices) { return own(mx::take(a, clamped(indices, a), 0)); }

Owned take_from_rows(const RawArray& a, const RawArray& indices) {
  return own(mx::take_along_axis(a, clamped(indices, mx::swapaxes(a, 0, -1)), -1));
}

Owned put(const RawArray& a, const RawArray& indices, const RawArray& values) {
  return own(mx::put_along_axis(a, clamped(indices, a), values, 0));
}

Owned unary(Unary op, const RawArray& a) {
  switch (op) {
    case Unary::Log: return own(mx::log(a));
    case Unary::Negative: return own(mx::negative(a));
    case Unary::Sigmoid: return own(mx::sigmoid(a));
    case Unary::Exp: return own(mx::exp(a));
    case Unary::Tanh: return own(mx::tanh(a));
    case Unary::InverseRoot: return own(mx::rsqrt(a));
    case Unary::IsNan: return own(mx::isnan(a));
  }
  unknown("operation");
}

Owned binary(Binary op, const RawArray& a, const RawArray& b) {
  switch (op) {
    case Binary::Add: return own(mx::add(a, b));
    case Binary::Subtract: return own(mx::subtract(a, b));
    case Binary::Multiply: return own(mx::multiply(a, b));
    case Binary::Divide: return own(mx::divide(a, b));
    case Binary::Minimum: return own(mx::minimum(a, b));
    case Binary::Maximum: return own(mx::maximum(a, b));
    case Binary::LogAddExp: return own(mx::logaddexp(a, b));
    case Binary::Less: return own(mx::less(a, b));
    case Binary::Xor: return own(mx::bitwise_xor(a, b));
    case Binary::ShiftRight: return own(mx::right_shift(a, b));
  }
  unknown("operation");
}

Owned row_op(RowOp op, const RawArray& a) {
  switch (op) {
    case RowOp::Max: return own(mx::max(a, -1, true));
    case RowOp::Sum: return own(mx::sum(a, -1, true));
    case RowOp::Any: return own(mx::any(a, -1, true));
    case RowOp::ArgMax: return own(mx::argmax(a, -1, true));
    case RowOp::ArgSort: return own(mx::argsort(a, -1));
    case RowOp::Softmax: return own(mx::softmax(a, -1, true));
    case RowOp::SumBefore: return own(mx::cumsum(a, -1, false, false));
  }
  unknown("operation");
}

Owned select(const RawArray& condition, const RawArray& yes, const RawArray& no) {
  return own(mx::where(condition, yes, no));
}

Owned matmul(const RawArray& a, const RawArray& b) { return own(mx::matmul(a, b)); }

Owned rms_norm(const RawArray& x, const RawArray& weight, float eps) { return own(mx::fast::rms_norm(x, weight, eps)); }

Owned rope(const RawArray& x, const RawArray& periods, int32_t offset) {
  return own(mx::fast::rope(x, 2 * periods.shape(0), false, std::nullopt, 1.0f, offset, periods));
}

Owned attention(const ArrayList& qkv, float scale, const ArrayList& mask, const ArrayList& sinks) {
  auto first = [](const ArrayList& list) { return list.empty() ? std::nullopt : std::optional(list[0]); };
  return own(mx::fast::scaled_dot_product_attention(
      qkv.at(0), qkv.at(1), qkv.at(2), scale, -1, mask.empty() ? "causal" : "", first(mask), first(sinks)));
}

std::unique_ptr<ArrayList> delta_rule(const ArrayList& in) {
  return std::make_unique<ArrayList>(
      mx::fast::gated_delta_update(in.at(0), in.at(1), in.at(2), in.at(3), in.at(4), in.at(5)));
}

void eval(const ArrayList& arrays) { mx::eval(arrays); }
void async_eval(const ArrayList& arrays) { mx::async_eval(arrays); }

rust::Vec<uint8_t> to_bytes(const RawArray& a) {
  // A new node would queue behind the lookahead step, so add one only if the layout needs it.
  auto dense = a;
  dense.eval();
  if (!dense.flags().row_contiguous) {
    dense = mx::contiguous(a);
    dense.eval();
  }
  rust::Vec<uint8_t> bytes;
  append(bytes, {dense.data<uint8_t>(), dense.nbytes()});
  return bytes;
}

void synchronize() {
  // Kernels and drills run on the CPU stream even when the default one is the GPU's.
  std::exception_ptr first;
  for (auto device : {mx::default_device(), mx::Device(mx::Device::cpu)}) {
    try {
      mx::synchronize(mx::default_stream(device));
    } catch (...) {
      first = first ? first : std::current_exception();
    }
  }
  if (first) {
    std::rethrow_exception(first);
  }
}

void clear_streams() { mx::clear_streams(); }

rust::String version() { return mx::version(); }
bool has_gpu() { return mx::is_available(mx::Device::gpu); }
size_t gpu_memory() {
  const auto& info = mx::device_info(mx::Device::gpu);
  return std::get<size_t>(info.at(info.contains("free_memory") ? "free_memory" : "max_recommended_working_set_size"));
}
void use_gpu(bool gpu) { mx::set_default_device(gpu ? mx::Device::gpu : mx::Device::cpu); }
void set_knob(rust::Str name, int32_t value) { mx::config::update(std::string(name).c_str(), value); }

size_t set_limit(Limit limit, size_t bytes) {
  switch (limit) {
    case Limit::Cache: return mx::set_cache_limit(bytes);
    case Limit::Memory: return mx::set_memory_limit(bytes);
    case Limit::Wired: return mx::set_wired_limit(bytes);
  }
  unknown("limit");
}

Memory memory() { return {mx::get_active_memory(), mx::get_cache_memory(), mx::get_peak_memory()}; }
void clear_cache() { mx::clear_cache(); }

} // namespace mlx_bridge
