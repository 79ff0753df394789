#include "tests/seeded/landings.h"

#include "absl/strings/str_cat.h"
#include "tests/seeded/contents.h"

namespace weft::seeded {

Landings::Landings(bool damage_expected) : damage_expected_(damage_expected) {
  sim::Simulator().ObserveWrites([this](const sim::LandedWrite& write) {
    const char* verdict = Judge(write);
    if (verdict == nullptr || !offence_.empty()) return;
    offence_ = absl::StrCat("a write of ", write.length, " bytes from NIC ", write.nic, " to ",
                            write.target_nic, " ", verdict);
  });
}

Landings::~Landings() { sim::Simulator().ObserveWrites(nullptr); }

void Landings::Open(size_t flow, const std::byte* address, std::span<const std::byte> bytes,
                    uint64_t content) {
  open_.emplace(reinterpret_cast<uintptr_t>(address), Buffer{flow, bytes, content});
}

size_t Landings::Close(const std::byte* address) {
  return open_.extract(reinterpret_cast<uintptr_t>(address)).mapped().written;
}

const char* Landings::Judge(const sim::LandedWrite& write) {
  constexpr const char* kStray = "landed outside the messages that were awaited";
  const auto target = reinterpret_cast<uintptr_t>(write.target);
  const auto after = open_.upper_bound(target);
  if (after == open_.begin()) return kStray;
  auto& [address, buffer] = *std::prev(after);
  const size_t offset = target - address;
  if (offset + write.length > buffer.bytes.size()) return kStray;
  buffer.written += write.length;
  if (Holds(buffer.bytes.subspan(offset, write.length), buffer.content, offset)) return nullptr;
  if (!damage_expected_ || damaged_flow_) return "was not the final payload";
  damaged_flow_ = buffer.flow;
  return nullptr;
}

}  // namespace weft::seeded
