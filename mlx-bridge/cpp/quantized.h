#pragma once

#include "mlx-bridge/cpp/bridge.h"

namespace mlx_bridge {

// Defined by cxx from src/quantized.rs.
struct Scheme;

Owned quantized_matmul(const RawArray& x, const ArrayList& parts, Scheme scheme);
Owned gather_qmm(const RawArray& x, const ArrayList& parts, Scheme scheme, const RawArray& indices);
Owned dequantize(const ArrayList& parts, Scheme scheme);
Owned gather_mm(const RawArray& x, const RawArray& matrices, const RawArray& indices);

} // namespace mlx_bridge
