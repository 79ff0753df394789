#include "tests/fuzz/caller.h"

#include <array>
#include <cstring>
#include <utility>

#include "core/check.h"

namespace weft::fuzz {

Caller::Caller(Comm& comm) : comm_(&comm), sends_(comm.direction() == Comm::Direction::kSend) {
  Register(on_host_);
}

bool Caller::Post(std::span<const Part> parts, uint8_t salt) {
  for (const Part& part : parts) {
    const Region& region = RegionFor(part);
    if (region.registration == nullptr || !region.memory.HasRoomFor(parts.size())) return false;
  }
  std::vector<Message> group;
  group.reserve(parts.size());
  for (const Part& part : parts) {
    auto& [memory, registration] = RegionFor(part);
    group.push_back(
        {sends_ ? memory.TakeFilled(Pattern(salt, part.size)) : memory.TakeOpen(part.size),
         part.tag, registration});
  }
  void* ticket = nullptr;
  const auto& [bytes, tag, registration] = group.front();
  const auto post_one = sends_ ? &Comm::Send : &Comm::Receive;
  const Blame blame =
      group.size() == 1 ? (comm_->*post_one)(bytes.data(), bytes.size(), tag, registration, ticket)
                        : comm_->station().PostGroup(*comm_, group, ticket);
  Check(blame != Blame::kArgument, "nothing that a peer sends is blamed on the caller's arguments");
  if (ticket == nullptr) {
    for (const Message& message : group) MemoryOf(message).Seal(message.bytes, 0);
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
  const Blame blame = ticket.done()       ? verdict.Done(ticket.done_size())
                      : ticket.is_flush() ? comm_->station().TestFlush(ticket.flush(), verdict)
                                          : comm_->Test(verdict, ticket.request());
  if (blame == Blame::kNone && done == 0) return Outcome::kPending;

  std::vector<Message> group = std::move(requests_[index].group);
  requests_.erase(requests_.begin() + static_cast<ptrdiff_t>(index));
  // The provider may hold the buffers of a failed request until they are deregistered.
  if (blame != Blame::kNone) return Outcome::kFailed;
  for (size_t i = 0; i < group.size(); ++i) {
    const auto size = static_cast<size_t>(sizes[i]);
    Check(size <= group[i].bytes.size(), "a reported size is within its buffer");
    Check(!sends_ || size == group[i].bytes.size(), "a send reports its own size");
    MemoryOf(group[i]).Seal(group[i].bytes, size);
    group[i].bytes = group[i].bytes.first(size);
  }
  if (group.empty()) return Outcome::kDone;
  received_ = MemoryOf(group.front()).Readable(group.front().bytes);
  if (!sends_ && on_gpu_) Flush(group);
  return Outcome::kDone;
}

bool Caller::Received(std::span<const std::byte> message) const {
  return received_.size() == message.size() &&
         std::memcmp(received_.data(), message.data(), message.size()) == 0;
}

void Caller::Reregister() {
  Renew(on_host_);
  if (on_gpu_) Renew(*on_gpu_);
}

void Caller::Close() {
  Station& station = comm_->station();
  if (sends_) station.SeekConfirmations();
  std::ignore = station.Close(*std::exchange(comm_, nullptr));
  requests_.clear();
  on_host_.memory.SealAll();
  if (on_gpu_) on_gpu_->memory.SealAll();
}

void Caller::CheckMemory() const {
  on_host_.memory.CheckUntouched();
  if (on_gpu_) on_gpu_->memory.CheckUntouched();
}

Caller::Region& Caller::RegionFor(const Part& part) {
  if (!part.on_gpu) return on_host_;
  if (on_gpu_) return *on_gpu_;
  Region& region = on_gpu_.emplace(WatchedMemory::Place::kGpu);
  Register(region);
  return region;
}

// Looks the buffer up by address, because its MR handle may be gone.
WatchedMemory& Caller::MemoryOf(const Message& message) {
  return on_gpu_ && on_gpu_->memory.Holds(message.bytes) ? on_gpu_->memory : on_host_.memory;
}

void Caller::Register(Region& region) {
  Station& station = comm_->station();
  const std::span<std::byte> bytes = region.memory.all();
  const auto made = &region == &on_host_ ? station.Register(*comm_, bytes)
                                         : station.RegisterOnGpu(*comm_, bytes, std::nullopt);
  region.registration = made.value_or(nullptr);
  Check(made.ok() || station.failed(), "memory can be registered");
}

void Caller::Renew(Region& region) {
  if (region.registration == nullptr) return;
  Check(comm_->station().Deregister(*comm_, region.registration).ok(),
        "memory can be deregistered");
  region.memory.SealAll();
  Register(region);
}

void Caller::Flush(std::span<Message> group) {
  for (Message& message : group) {
    const bool on_host = &MemoryOf(message) == &on_host_.memory;
    message.registration = RegionFor({.on_gpu = !on_host}).registration;
  }
  void* ticket = nullptr;
  Check(comm_->station().PostFlush(*comm_, group, ticket) != Blame::kArgument,
        "what has been received can be flushed");
  if (ticket != nullptr) requests_.push_back({Ticket::FromRaw(ticket)});
}

}  // namespace weft::fuzz
