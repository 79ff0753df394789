#include "tests/fuzz/raw_port.h"

#include <algorithm>
#include <utility>

#include "core/check.h"

namespace weft::fuzz {
namespace {

// Far more polls than the simulator ever holds an operation for.
constexpr int kMostTries = 1000;

}  // namespace

RawPort::RawPort(std::unique_ptr<fabric::Rail> rail)
    : rail_(std::move(rail)), endpoint_(rail_->control()) {
  fabric::Registrar& registrar = endpoint_.registrar();
  const auto all = std::as_writable_bytes(std::span(memory_.get(), 1));
  own_region_ = registrar.Register(all, FI_SEND | FI_RECV | FI_WRITE).value();
  target_region_ = registrar.Register(memory_->target, FI_REMOTE_WRITE).value();
}

rdma::Target RawPort::target() const {
  return {target_region_->RemoteAddressOf(memory_->target.data()),
          static_cast<uint64_t>(target_region_->key())};
}

void RawPort::Send(const std::string& to, std::span<const std::byte> bytes) {
  Post(to, bytes, [this](fabric::Buffer buffer, fi_addr_t index, Parcel& parcel) {
    return endpoint_.Send(buffer, index, parcel);
  });
}

void RawPort::SendTagged(const std::string& to, uint64_t tag, std::span<const std::byte> bytes) {
  Post(to, bytes, [&](fabric::Buffer buffer, fi_addr_t index, Parcel& parcel) {
    return endpoint_.SendTagged(buffer, index, tag, parcel);
  });
}

void RawPort::Write(const std::string& to, fabric::RemoteBuffer target, size_t size,
                    uint32_t immediate) {
  Post(to, Pattern(0, size), [&](fabric::Buffer buffer, fi_addr_t index, Parcel& parcel) {
    return endpoint_.Write(buffer, index, target, immediate, parcel);
  });
}

std::vector<Bytes> RawPort::Poll() {
  Check(rail_->Poll() >= 0, "the raw peer's queue works");
  std::vector<Bytes> messages;
  for (Parcel& parcel : memory_->incoming) {
    if (parcel.posted) continue;
    if (const size_t size = std::exchange(parcel.received, 0); size != 0) {
      messages.emplace_back(parcel.bytes.data(), parcel.bytes.data() + size);
    }
    parcel.posted = endpoint_.Receive({parcel.bytes, own_region_->descriptor()}, parcel).posted();
  }
  return messages;
}

void RawPort::OnCompletion(fabric::Operation& operation, size_t length,
                           const fabric::OperationError* error) {
  auto& parcel = static_cast<Parcel&>(operation);
  parcel.posted = false;
  parcel.received = error == nullptr ? length : 0;
}

void RawPort::Post(const std::string& to, std::span<const std::byte> bytes, Poster post) {
  Check(bytes.size() <= kLongest, "the raw peer's message fits its buffer");
  auto route = routes_.find(to);
  if (route == routes_.end()) {
    route = routes_.emplace(to, endpoint_.addresses().Resolve({to}).value()).first;
  }
  for (int tries = 0; tries < kMostTries; ++tries, rail_->Poll()) {
    const auto parcel = std::ranges::find(memory_->outgoing, false, &Parcel::posted);
    if (parcel == memory_->outgoing.end()) continue;
    std::ranges::copy(bytes, parcel->bytes.begin());
    const fabric::Buffer buffer{std::span(parcel->bytes).first(bytes.size()),
                                own_region_->descriptor()};
    const fabric::PostResult result = post(buffer, route->second.index(), *parcel);
    parcel->posted = result.posted();
    if (!result.busy()) return;
  }
}

}  // namespace weft::fuzz
