#pragma once

#include <memory>
#include <utility>

#include "protocols/rdma/partner.h"
#include "protocols/station.h"

namespace weft::rdma {

// The base of Sender and Receiver.
class Stream : public Comm {
 public:
  Partner& partner() const { return *partner_; }

  // Maintained by PeerState: whether the comm is in its wait list for credits or for piggybacking.
  bool listed_with_partner = false;

 protected:
  Stream(Workspace& workspace, Direction direction, std::shared_ptr<Partner> partner,
         link::Token token, link::Features features, const Terms& terms)
      : Comm(workspace.facilities, workspace.to_attend, direction, partner->peer(), token),
        workspace_(workspace),
        features_(features),
        eager_sizes_(EagerSizes(features, terms.largest_eager, peer().channel.packet_size())),
        unadvertised_sizes_(terms.advertises_all != 0 ? 0 : eager_sizes_),
        largest_message_(LargestMessageOn(workspace.facilities.rails.front()->nic())),
        registry_(station().RegistryFor(direction)),
        partner_(std::move(partner)) {}

  bool Suits(const Message& message) const {
    return message.bytes.size() <= largest_message_ && message.registration->registry == &registry_;
  }
  bool MayGoEagerly(size_t size) const { return size < eager_sizes_; }
  bool MayGoUnadvertised(size_t size) const { return size < unadvertised_sizes_; }

  bool checksummed() const { return (features_ & kChecksumFeature) != 0; }

  template <Packed Body>
  link::Record RecordFor(link::RecordType type, int tag, const Body& body) const {
    return {type, token(), static_cast<uint32_t>(tag), BytesOf(body)};
  }
  // Returns false if the record is dropped, because the peer is lost or the worker has
  // disconnected.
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
  // Both ends of a connection compute the same bound.
  static size_t EagerSizes(link::Features features, size_t largest, size_t packet_size) {
    if ((features & kEagerFeature) == 0) return 0;
    const size_t header =
        (features & kChecksumFeature) != 0 ? sizeof(SummedEagerHeader) : sizeof(EagerHeader);
    return std::min(largest, link::LargestBodyIn(packet_size) - header) + 1;
  }

  // Exclusive bounds on the message size, so that 0 allows no message at all.
  const size_t eager_sizes_;
  const size_t unadvertised_sizes_;
  const size_t largest_message_;
  const Registry& registry_;
  const std::shared_ptr<Partner> partner_;
};

}  // namespace weft::rdma
