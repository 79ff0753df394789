#include "tests/fuzz/raw_endpoint.h"

#include <algorithm>
#include <utility>

#include "core/check.h"

namespace weft::fuzz {
namespace {

// Far more polls than the simulator ever holds an operation for.
constexpr int kMaxTries = 1000;

}  // namespace

RawEndpoint::RawEndpoint(std::unique_ptr<fabric::Rail> rail)
    : rail_(std::move(rail)), endpoint_(rail_->control()) {
  fabric::MrRegistrar& registrar = endpoint_.registrar();
  const auto all = std::as_writable_bytes(std::span(memory_.get(), 1));
  local_mr_ = registrar.Register(all, FI_SEND | FI_RECV | FI_WRITE).value();
  target_mr_ = registrar.Register(memory_->target, FI_REMOTE_WRITE).value();
}

rdma::RemoteIov RawEndpoint::target() const {
  return {target_mr_->RemoteAddressOf(memory_->target.data()),
          static_cast<uint64_t>(target_mr_->key())};
}

void RawEndpoint::Send(const std::string& to, std::span<const std::byte> bytes) {
  Post(to, bytes, [this](fabric::Buffer buffer, fi_addr_t index, PacketSlot& slot) {
    return endpoint_.Send(buffer, index, slot);
  });
}

void RawEndpoint::SendTagged(const std::string& to, uint64_t tag,
                             std::span<const std::byte> bytes) {
  Post(to, bytes, [&](fabric::Buffer buffer, fi_addr_t index, PacketSlot& slot) {
    return endpoint_.SendTagged(buffer, index, tag, slot);
  });
}

void RawEndpoint::Write(const std::string& to, fabric::RemoteBuffer target, size_t size,
                        uint32_t immediate) {
  Post(to, Pattern(0, size), [&](fabric::Buffer buffer, fi_addr_t index, PacketSlot& slot) {
    return endpoint_.Write(buffer, index, target, immediate, slot);
  });
}

std::vector<Bytes> RawEndpoint::Poll() {
  Check(rail_->Poll() >= 0, "the raw peer's CQ can be read");
  std::vector<Bytes> messages;
  for (PacketSlot& slot : memory_->incoming) {
    if (slot.posted) continue;
    if (const size_t size = std::exchange(slot.received, 0); size != 0) {
      messages.emplace_back(slot.bytes.data(), slot.bytes.data() + size);
    }
    slot.posted = endpoint_.Receive({slot.bytes, local_mr_->descriptor()}, slot).posted();
  }
  return messages;
}

void RawEndpoint::OnCompletion(fabric::OpContext& operation, size_t length,
                               const fabric::OpError* error) {
  auto& slot = static_cast<PacketSlot&>(operation);
  slot.posted = false;
  slot.received = error == nullptr ? length : 0;
}

void RawEndpoint::Post(const std::string& to, std::span<const std::byte> bytes, PostFunction post) {
  Check(bytes.size() <= kMaxPacketSize, "the raw peer's message fits its buffer");
  auto av_entry = av_entries_.find(to);
  if (av_entry == av_entries_.end()) {
    av_entry = av_entries_.emplace(to, endpoint_.av().Resolve({to}).value()).first;
  }
  for (int tries = 0; tries < kMaxTries; ++tries, rail_->Poll()) {
    const auto slot = std::ranges::find(memory_->outgoing, false, &PacketSlot::posted);
    if (slot == memory_->outgoing.end()) continue;
    std::ranges::copy(bytes, slot->bytes.begin());
    const fabric::Buffer buffer{std::span(slot->bytes).first(bytes.size()),
                                local_mr_->descriptor()};
    const fabric::PostResult result = post(buffer, av_entry->second.fi_addr(), *slot);
    slot->posted = result.posted();
    if (!result.busy()) return;
  }
}

}  // namespace weft::fuzz
