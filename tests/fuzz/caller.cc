#include "tests/fuzz/caller.h"

#include <array>
#include <cstring>
#include <utility>

#include "core/check.h"

namespace weft::fuzz {

Caller::Caller(Comm& comm) : comm_(&comm), sends_(comm.direction() == Comm::Direction::kSend) {
  Register();
}

bool Caller::Post(std::span<const Part> parts, uint8_t salt) {
  if (registration_ == nullptr || !memory_.HasRoomFor(parts.size())) return false;
  std::vector<Message> group;
  group.reserve(parts.size());
  for (const Part& part : parts) {
    group.push_back(
        {sends_ ? memory_.TakeFilled(Pattern(salt, part.size)) : memory_.TakeOpen(part.size),
         part.tag, registration_});
  }
  void* ticket = nullptr;
  const auto& [bytes, tag, registration] = group.front();
  const auto post_one = sends_ ? &Comm::Send : &Comm::Receive;
  const Blame blame =
      group.size() == 1 ? (comm_->*post_one)(bytes.data(), bytes.size(), tag, registration, ticket)
                        : comm_->station().PostGroup(*comm_, group, ticket);
  Check(blame != Blame::kArgument, "nothing that a peer sends is blamed on the caller's arguments");
  if (ticket == nullptr) {
    for (const Message& message : group) memory_.Seal(message.bytes, 0);
    return false;
  }
  requests_.push_back({Ticket::FromRaw(ticket), std::move(group)});
  return true;
}

Caller::Outcome Caller::Test(size_t index) {
  const Ticket ticket = requests_[index].ticket;
  int done = 0;
  std::array<int, kLargestGroup> sizes{};
  const Verdict verdict{done, sizes.data()};
  const Blame blame =
      ticket.done() ? verdict.Done(ticket.done_size()) : comm_->Test(verdict, ticket.request());
  if (blame == Blame::kNone && done == 0) return Outcome::kPending;

  const std::vector<Message> group = std::move(requests_[index].group);
  requests_.erase(requests_.begin() + static_cast<ptrdiff_t>(index));
  // The provider may hold the buffers of a failed request until they are deregistered.
  if (blame != Blame::kNone) return Outcome::kFailed;
  for (size_t i = 0; i < group.size(); ++i) {
    const auto size = static_cast<size_t>(sizes[i]);
    Check(size <= group[i].bytes.size(), "a reported size is within its buffer");
    Check(!sends_ || size == group[i].bytes.size(), "a send reports its own size");
    memory_.Seal(group[i].bytes, size);
  }
  received_ = group.front().bytes.first(static_cast<size_t>(sizes.front()));
  return Outcome::kDone;
}

bool Caller::Received(std::span<const std::byte> message) const {
  return received_.size() == message.size() &&
         std::memcmp(received_.data(), message.data(), message.size()) == 0;
}

void Caller::Reregister() {
  if (registration_ == nullptr) return;
  Check(comm_->station().Deregister(*comm_, registration_).ok(), "memory can be deregistered");
  memory_.SealAll();
  Register();
}

void Caller::Close() {
  Station& station = comm_->station();
  if (sends_) station.SeekConfirmations();
  station.Close(*std::exchange(comm_, nullptr));
  requests_.clear();
  memory_.SealAll();
}

void Caller::Register() {
  Station& station = comm_->station();
  registration_ = station.Register(*comm_, memory_.all()).value_or(nullptr);
  Check(registration_ != nullptr || station.failed(), "memory can be registered");
}

}  // namespace weft::fuzz
