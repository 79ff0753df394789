#pragma once

#include <deque>
#include <map>
#include <vector>

#include "protocols/comm.h"
#include "tests/fuzz/raw_link.h"

namespace weft::fuzz {

// Generates the records, writes and tagged messages of both protocols. Keeps the counts that an
// honest peer would, and tracks the worker's connection parameters and CTS records, so that most of
// its traffic is valid or nearly so.
class RawPeer : Pinned {
 public:
  struct Connection {
    link::Token token;
    // The direction of the worker's comm.
    Comm::Direction direction;
    // If set, nothing is sent with this connection's id, except by a call that names it.
    bool spared = false;
    // Whether the worker's Connect record has arrived.
    bool called = false;
    bool checksummed = false;

    struct Advert {
      int tag;
      rdma::AdvertHeader header;
    };
    std::deque<Advert> adverts;
    std::map<int, rdma::Ordinal> next_ordinals;
    uint64_t tag_prefix = 0;
    // Immediates, tagged messages or posted receives, whichever this end counts.
    uint32_t count = 0;
  };

  // `foreign_conn_ids` belong to the worker's comms with other peers. A key lets a peer write to a
  // whole MR whatever the worker does, so writes go to the unchecked `sink`; the worker cannot tell
  // the difference.
  RawPeer(Stage& stage, RawLink& link, std::vector<link::Token> strangers,
          fabric::RemoteBuffer sink);

  Connection& Add(link::Token token, Comm::Direction direction);
  // Whether this peer has sent something that may legitimately fail or stall all of its comms.
  bool forfeited() const { return forfeited_; }
  void Poll();

  // These let the input choose the connection and what to send.
  void SendHandshake(Input& input);
  void SendRecord(Input& input);
  void SendData(Input& input);

  // These send nothing malformed. SatisfyRequest supplies what the worker's next request needs:
  // `message` for a receive, or a buffer for a send.
  void Offer(Connection& connection, Input& input);
  void Serve(Connection& connection, std::span<const std::byte> message);

 private:
  struct Draft {
    link::RecordType type;
    uint32_t value = 0;
    Bytes body;
  };

  Connection& Choose(Comm::Direction direction, Input& input);
  link::Token TokenFor(const Connection& connection, Input& input) const;
  void Forge(link::RecordType type, Input& input);
  Draft DraftOffer(Connection& connection, Input& input) const;
  Draft DraftRdma(link::RecordType type, Connection& connection, Input& input);
  Draft DraftRecovery(link::RecordType type, Connection& connection, Input& input);
  Draft DraftOfPaths(link::RecordType type, Input& input);
  Draft DraftSendrecv(link::RecordType type, Connection& connection, Input& input) const;
  void Hear(const link::Record& record);

  Stage& stage_;
  RawLink& link_;
  const std::vector<link::Token> strangers_;
  const fabric::RemoteBuffer sink_;
  std::deque<Connection> connections_;
  // Used when there is no connection to choose from.
  Connection unknown_{};
  uint32_t round_to_confirm_ = 0;
  bool forfeited_ = false;
};

}  // namespace weft::fuzz
