#pragma once

#include <memory>
#include <utility>

#include "protocols/base/data_path.h"
#include "protocols/rdma/peer_state.h"

namespace weft::rdma {

// The base of Sender and Receiver.
class CommBase : public Comm {
 public:
  PeerState& peer_state() const { return *peer_state_; }

  // Maintained by PeerState: whether the comm is in its wait list for credits or for piggybacking.
  bool in_peer_list = false;

 protected:
  CommBase(SharedState& shared, Direction direction, std::shared_ptr<PeerState> peer_state,
           control::ConnId conn_id, control::Features features, const ConnParams& conn_params)
      : Comm(shared.resources, shared.deferred_comms, direction, peer_state->peer(), conn_id),
        shared_(shared),
        features_(features),
        eager_size_bound_(
            EagerSizeBound(features, conn_params.max_eager_size, peer().channel.packet_size())),
        no_cts_size_bound_(conn_params.requires_cts != 0 ? 0 : eager_size_bound_),
        max_message_size_(shared.resources.mr_table.max_message_size()),
        peer_state_(std::move(peer_state)) {}

  bool IsFastPathBuffer(const UserBuffer& buffer) const {
    return buffer.bytes.size() <= max_message_size_ && buffer.mr_handle->cache == &mr_cache();
  }
  bool FitsEager(size_t size) const { return size < eager_size_bound_; }
  bool MaySendWithoutCts(size_t size) const { return size < no_cts_size_bound_; }

  bool checksummed() const { return (features_ & kChecksumFeature) != 0; }

  template <Packed Body>
  control::Record MakeRecord(control::RecordType type, int tag, const Body& body) const {
    return {type, conn_id(), static_cast<uint32_t>(tag), BytesOf(body)};
  }
  // Returns false if the record is dropped, because the peer is lost or the worker has
  // disconnected.
  template <Packed Body>
  [[gnu::always_inline]] bool SendRecord(control::RecordType type, int tag, const Body& body,
                                         std::span<const std::byte> payload = {}) {
    return control_plane().sender().Send(peer(), MakeRecord(type, tag, body), payload);
  }
  control::ControlPlane& control_plane() const { return shared_.resources.control_plane; }

  SharedState& shared_;
  const control::Features features_;

 private:
  // Both ends of a connection compute the same bound.
  static size_t EagerSizeBound(control::Features features, size_t max_eager_size,
                               size_t packet_size) {
    if ((features & kEagerFeature) == 0) return 0;
    const size_t header =
        (features & kChecksumFeature) != 0 ? sizeof(EagerHeaderWithCrc) : sizeof(EagerHeader);
    return std::min(max_eager_size, control::MaxBodySize(packet_size) - header) + 1;
  }

  // Exclusive bounds on the message size, so that 0 allows no message at all.
  const size_t eager_size_bound_;
  const size_t no_cts_size_bound_;
  const size_t max_message_size_;
  const std::shared_ptr<PeerState> peer_state_;
};

}  // namespace weft::rdma
