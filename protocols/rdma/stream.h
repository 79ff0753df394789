#pragma once

#include <memory>
#include <utility>

#include "protocols/rdma/partner.h"
#include "protocols/station.h"

namespace weft::rdma {

// What a sender and a receiver have in common.
class Stream : public Comm {
 public:
  void Release() final {
    released_ = true;
    Schedule();
  }

  link::Token token() const { return token_; }
  Partner& partner() const { return *partner_; }
  bool stopped() const { return !stop_reason_.ok(); }

  // A malformed record stops this comm, and no other.
  void Take(const link::Record& record) {
    if (!OnRecord(record)) [[unlikely]] {
      StopForNonsense();
    }
  }
  // Has Attend run after the next poll.
  void Schedule() {
    if (std::exchange(scheduled_, true)) return;
    workspace_.streams_to_attend.push_back(this);
    *workspace_.wants_service = true;
  }
  // Does the work that was put off. True when the stream may be destroyed.
  [[nodiscard]] bool Attend(Instant now) {
    scheduled_ = false;
    Advance(now);
    return released_ && !scheduled_ && !LendsBuffers();
  }
  // The rails have been shut.
  virtual void Abandon(const absl::Status& reason) = 0;

  // The partner's.
  size_t place = 0;
  bool listed_with_partner = false;

 protected:
  Stream(Workspace& workspace, Direction direction, std::shared_ptr<Partner> partner,
         link::Token token, link::Features features, uint32_t largest_eager)
      : Comm(workspace.facilities, direction, partner->peer()),
        workspace_(workspace),
        features_(features),
        eager_sizes_(EagerSizes(features, largest_eager, peer().channel.packet_size())),
        largest_message_(LargestMessageOn(workspace.facilities.rails.front()->nic())),
        registry_(station().RegistryFor(direction)),
        partner_(std::move(partner)),
        token_(token) {
    partner_->Enlist(*this);
  }

  // False if it is malformed.
  virtual bool OnRecord(const link::Record& record) = 0;
  virtual void Advance(Instant now) = 0;

  bool Suits(const Message& message) const {
    return message.bytes.size() <= largest_message_ && message.registration->registry == &registry_;
  }
  bool MayGoEagerly(size_t size) const { return size < eager_sizes_; }
  // As both ends see it: once the receiver has GPU memory, every buffer needs an advert.
  bool MayGoUnadvertised(size_t size) const { return size < unadvertised_sizes_; }
  bool advertises_all() const { return unadvertised_sizes_ == 0; }
  void AdvertiseAll() { unadvertised_sizes_ = 0; }

  bool checksummed() const { return (features_ & kChecksumFeature) != 0; }

  const absl::Status& stop_reason() const { return stop_reason_; }
  // False if it had stopped already.
  bool MarkStopped(const absl::Status& reason) {
    if (stopped()) return false;
    stop_reason_ = reason;
    Schedule();
    return true;
  }
  [[gnu::cold]] void StopForNonsense() {
    Stop(MarkAlarming(absl::UnavailableError("the peer sent a malformed message")));
  }

  template <Packed Body>
  link::Record RecordFor(link::RecordType type, int tag, const Body& body) const {
    return {type, token_, static_cast<uint32_t>(tag), BytesOf(body)};
  }
  // False if the record is dropped.
  template <Packed Body>
  [[gnu::always_inline]] bool Tell(link::RecordType type, int tag, const Body& body,
                                   std::span<const std::byte> payload = {}) {
    return link().Send(peer(), RecordFor(type, tag, body), payload);
  }
  link::Link& link() const { return workspace_.facilities.link; }

  void Hold(Registration& memory) {
    ++memory.pins;
    ++workspace_.buffers_held;
  }
  void LetGo(Registration& memory) {
    --memory.pins;
    --workspace_.buffers_held;
  }

  Workspace& workspace_;
  const link::Features features_;

 private:
  // Both ends come to the same number.
  static size_t EagerSizes(link::Features features, size_t largest, size_t packet_size) {
    if ((features & kEagerFeature) == 0) return 0;
    const size_t header =
        (features & kChecksumFeature) != 0 ? sizeof(SummedEagerHeader) : sizeof(EagerHeader);
    return std::min(largest, link::LargestBodyIn(packet_size) - header) + 1;
  }

  // How many sizes, from 0 on.
  const size_t eager_sizes_;
  size_t unadvertised_sizes_ = eager_sizes_;
  const size_t largest_message_;
  const Registry& registry_;
  const std::shared_ptr<Partner> partner_;
  const link::Token token_;
  bool scheduled_ = false;
  bool released_ = false;
  absl::Status stop_reason_;
};

}  // namespace weft::rdma
