#include "tests/seeded/write_checker.h"

#include "absl/strings/str_cat.h"
#include "tests/seeded/pattern.h"

namespace weft::seeded {

WriteChecker::WriteChecker(bool corruption_expected) : corruption_expected_(corruption_expected) {
  sim::Simulator().ObserveWrites([this](const sim::LandedWrite& write) {
    const char* violation = CheckWrite(write);
    if (violation == nullptr || !first_violation_.empty()) return;
    first_violation_ = absl::StrCat("a write of ", write.length, " bytes from NIC ", write.nic,
                                    " to ", write.target_nic, " ", violation);
  });
}

WriteChecker::~WriteChecker() { sim::Simulator().ObserveWrites(nullptr); }

void WriteChecker::AddBuffer(size_t flow, const std::byte* address,
                             std::span<const std::byte> bytes, uint64_t pattern_id) {
  buffers_.emplace(reinterpret_cast<uintptr_t>(address), Buffer{flow, bytes, pattern_id});
}

size_t WriteChecker::RemoveBuffer(const std::byte* address) {
  return buffers_.extract(reinterpret_cast<uintptr_t>(address)).mapped().written;
}

const char* WriteChecker::CheckWrite(const sim::LandedWrite& write) {
  constexpr const char* kStray = "landed outside the messages that were awaited";
  const auto target = reinterpret_cast<uintptr_t>(write.target);
  const auto after = buffers_.upper_bound(target);
  if (after == buffers_.begin()) return kStray;
  auto& [address, buffer] = *std::prev(after);
  const size_t offset = target - address;
  if (offset + write.length > buffer.bytes.size()) return kStray;
  buffer.written += write.length;
  if (MatchesPattern(buffer.bytes.subspan(offset, write.length), buffer.pattern_id, offset))
    return nullptr;
  if (!corruption_expected_ || corrupted_flow_) return "was not the final payload";
  corrupted_flow_ = buffer.flow;
  return nullptr;
}

}  // namespace weft::seeded
