#pragma once

#include <memory>
#include <vector>

#include "mlx/array.h"
#include "rust/cxx.h"

namespace rust::behavior {
// Replaces cxx's handler, which lets anything but a std::exception end the process.
template <typename Try, typename Fail>
static void trycatch(Try&& call, Fail&& fail) noexcept try {
  call();
} catch (const std::exception& error) {
  fail(error.what());
} catch (...) {
  fail("MLX threw something that is not a std::exception");
}
} // namespace rust::behavior

namespace mlx_bridge {

namespace mx = mlx::core;

using RawArray = mx::array;
using ArrayList = std::vector<mx::array>;
using Owned = std::unique_ptr<RawArray>;
using Dims = rust::Slice<const int32_t>;

// Defined by cxx from src/ffi.rs.
enum class Dtype : uint8_t;
enum class Unary : uint8_t;
enum class Binary : uint8_t;
enum class RowOp : uint8_t;
enum class Limit : uint8_t;
struct Memory;
struct Job;

mx::Dtype to_mlx(Dtype dtype);
mx::array clamped(const RawArray& indices, const RawArray& a);

inline mx::Shape to_mlx(Dims dims) {
  return mx::Shape(dims.data(), dims.data() + dims.size());
}

inline Owned own(mx::array a) {
  return std::make_unique<RawArray>(std::move(a));
}

std::unique_ptr<ArrayList> new_list();
void push(ArrayList& list, const RawArray& a);
Owned item(const ArrayList& list, size_t index);

Dims shape(const RawArray& a) noexcept;
Dtype dtype(const RawArray& a);
Owned from_bytes(rust::Slice<const uint8_t> bytes, Dims shape, Dtype dtype);
Owned zeros(Dims shape, Dtype dtype);
Owned arange(int32_t stop, Dtype dtype);

Owned astype(const RawArray& a, Dtype dtype);
Owned reshape(const RawArray& a, Dims shape);
Owned swap_axes(const RawArray& a, int32_t first, int32_t second);
Owned slice(const RawArray& a, size_t axis, int32_t start, int32_t stop);
Owned slice_update(const RawArray& a, const RawArray& update, size_t axis, int32_t start);
Owned concatenate(const ArrayList& parts, int32_t axis);
Owned take(const RawArray& a, const RawArray& indices);
Owned take_from_rows(const RawArray& a, const RawArray& indices);
Owned put(const RawArray& a, const RawArray& indices, const RawArray& values);

Owned unary(Unary op, const RawArray& a);
Owned binary(Binary op, const RawArray& a, const RawArray& b);
Owned row_op(RowOp op, const RawArray& a);
Owned select(const RawArray& condition, const RawArray& yes, const RawArray& no);
Owned matmul(const RawArray& a, const RawArray& b);
Owned rms_norm(const RawArray& x, const RawArray& weight, float eps);
Owned rope(const RawArray& x, const RawArray& periods, int32_t offset);
Owned attention(const ArrayList& qkv, float scale, const ArrayList& mask, const ArrayList& sinks);
std::unique_ptr<ArrayList> delta_rule(const ArrayList& inputs);

Owned kernel(rust::Box<Job> job, const ArrayList& inputs, Dims shape, Dtype dtype);
void throw_now(rust::Str message);
Owned throw_when_scheduled(const RawArray& a, rust::Str message, bool standard);

void eval(const ArrayList& arrays);
void async_eval(const ArrayList& arrays);
rust::Vec<uint8_t> to_bytes(const RawArray& a);
void synchronize();
void clear_streams();

rust::String version();
bool has_gpu();
size_t gpu_memory();
void use_gpu(bool gpu);
void set_knob(rust::Str name, int32_t value);
size_t set_limit(Limit limit, size_t bytes);
Memory memory();
void clear_cache();

} // namespace mlx_bridge
