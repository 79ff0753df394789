#pragma once

#include <deque>
#include <map>
#include <vector>

#include "protocols/comm.h"
#include "tests/fuzz/raw_link.h"

namespace weft::fuzz {

// Makes the records, writes and tagged messages of both protocols. It keeps the counts that an
// honest peer would, and hears the station's terms and adverts, so that most of what it sends is
// right or nearly so.
class RawPeer : Pinned {
 public:
  struct Connection {
    link::Token token;
    // Of the station's end.
    Comm::Direction direction;
    // Nothing is sent with its token, except by a call that names it.
    bool spared = false;
    // The station's Connect has come.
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

  // `strangers` are the tokens of the station's comms with others. A key lets a peer write to all
  // of a region whatever the station does, so writes go to `sink`, which no one watches; the
  // station cannot tell.
  RawPeer(Stage& stage, RawLink& link, std::vector<link::Token> strangers,
          fabric::RemoteBuffer sink);

  Connection& Add(link::Token token, Comm::Direction direction);
  // Whether it has done something for which all of its comms may fail or stall.
  bool forfeited() const { return forfeited_; }
  void Poll();

  // These choose the connection, and what to send.
  void SendHandshake(Input& input);
  void SendRecord(Input& input);
  void SendData(Input& input);

  // These send nothing malformed. Offer is a Connect or an Accept. Serve gives the station's next
  // request what it needs: `message`, or a buffer.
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
  // Stands in where there is none to choose.
  Connection unknown_{};
  uint32_t round_to_confirm_ = 0;
  bool forfeited_ = false;
};

}  // namespace weft::fuzz
