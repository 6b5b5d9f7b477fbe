// One line of MLX behind each function of src/quantized.rs. `parts` are codes, scales and any biases.

#include "mlx-bridge/src/quantized.rs.h"
#include "mlx/ops.h"

namespace mlx_bridge {

namespace {

std::optional<mx::array> biases(const ArrayList& parts) {
  return parts.size() > 2 ? std::optional(parts[2]) : std::nullopt;
}

} // namespace

Owned quantized_matmul(const RawArray& x, const ArrayList& parts, Scheme scheme) {
  return own(mx::quantized_matmul(
      x, parts.at(0), parts.at(1), biases(parts), true, scheme.group, scheme.bits, std::string(scheme.mode)));
}

Owned gather_qmm(const RawArray& x, const ArrayList& parts, Scheme scheme, const RawArray& indices) {
  return own(mx::gather_qmm(
      x, parts.at(0), parts.at(1), biases(parts), std::nullopt, clamped(indices, parts.at(0)), true,
      scheme.group, scheme.bits, std::string(scheme.mode)));
}

Owned dequantize(const ArrayList& parts, Scheme scheme) {
  return own(mx::dequantize(
      parts.at(0), parts.at(1), biases(parts), scheme.group, scheme.bits, std::string(scheme.mode), std::nullopt,
      mx::float32));
}

Owned gather_mm(const RawArray& x, const RawArray& matrices, const RawArray& indices) {
  return own(mx::gather_mm(x, mx::swapaxes(matrices, -1, -2), std::nullopt, clamped(indices, matrices)));
}

} // namespace mlx_bridge
