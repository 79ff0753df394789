#include "protocols/rdma/keepsakes.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace weft::rdma {

Credit Keepsakes::Keep(link::Token token, std::span<const std::byte> message) {
  if (free_.empty()) {
    all_.emplace_back();
    free_.push_back(static_cast<Credit>(all_.size()));
  }
  const Credit credit = free_.back();
  Keepsake& keepsake = all_[CreditSet::IndexOf(credit)];
  keepsake.bytes.assign(message.begin(), message.end());
  keepsake.token = token;
  keepsake.held = true;
  free_.pop_back();
  return credit;
}

uint32_t Keepsakes::Release(const CreditSet& credits) {
  const size_t free_before = free_.size();
  for (size_t word = 0; word < credits.words.size(); ++word) {
    for (uint64_t bits = credits.words[word]; bits != 0; bits &= bits - 1) {
      const size_t index = 64 * word + static_cast<size_t>(std::countr_zero(bits));
      if (index >= all_.size() || !all_[index].held) continue;
      all_[index] = {.bytes = std::move(all_[index].bytes)};
      free_.push_back(static_cast<Credit>(index + 1));
    }
  }
  return static_cast<uint32_t>(free_.size() - free_before);
}

std::optional<std::span<const std::byte>> Keepsakes::Recall(link::Token token, Credit credit) {
  const size_t index = CreditSet::IndexOf(credit);
  if (index >= all_.size() || all_[index].token != token) return std::nullopt;
  all_[index].token.reset();
  return all_[index].bytes;
}

void Keepsakes::ExpectRecalls(link::Token token) {
  for (Keepsake& keepsake : all_) keepsake.expected |= keepsake.token == token;
}

bool Keepsakes::expects_recalls() const { return std::ranges::any_of(all_, &Keepsake::expected); }

}  // namespace weft::rdma
