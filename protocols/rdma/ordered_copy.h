#pragma once

#include <cstddef>
#include <span>

namespace weft::rdma {

// Copies into a buffer that a GPU may be reading already, as it does under NCCL's LL and LL128.
// Each aligned 8 bytes appear whole and once, and the last 8 of every 128 appear after the other
// 120. memcpy promises none of that.
void CopyInOrder(std::span<const std::byte> from, std::byte* to);

}  // namespace weft::rdma
