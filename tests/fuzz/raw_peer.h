#pragma once

#include <deque>
#include <map>
#include <vector>

#include "protocols/base/comm.h"
#include "tests/fuzz/raw_control_plane.h"

namespace weft::fuzz {

// Generates the records, writes and tagged messages of both protocols. Keeps the counts that an
// honest peer would, and tracks the worker's connection parameters and CTS records, so that most of
// its traffic is valid or nearly so.
class RawPeer : NonMovable {
 public:
  struct Connection {
    control::ConnId conn_id;
    // The direction of the worker's comm.
    Direction direction;
    // If set, nothing is sent with this connection's id, except by a call that names it.
    bool exempt = false;
    // Whether the worker's Connect record has arrived.
    bool connect_seen = false;
    bool checksummed = false;

    struct CtsEntry {
      int tag;
      rdma::CtsHeader header;
    };
    std::deque<CtsEntry> cts_queue;
    std::map<int, rdma::MsgSeq> next_seqs;
    uint64_t tag_prefix = 0;
    // Immediates, tagged messages or posted receives, whichever this end counts.
    uint32_t count = 0;
  };

  // `foreign_conn_ids` belong to the worker's comms with other peers. A key lets a peer write to a
  // whole MR whatever the worker does, so writes go to the unchecked `sink`; the worker cannot tell
  // the difference.
  RawPeer(FuzzEnv& env, RawControlPlane& control, std::vector<control::ConnId> foreign_conn_ids,
          fabric::RemoteBuffer sink);

  Connection& Add(control::ConnId conn_id, Direction direction);
  // Whether this peer has sent something that may legitimately fail or stall all of its comms.
  bool may_break_all_comms() const { return may_break_all_comms_; }
  void Poll();

  // These let the input choose the connection and what to send.
  void SendHandshake(Input& input);
  void SendRecord(Input& input);
  void SendData(Input& input);

  // These send nothing malformed. SatisfyRequest supplies what the worker's next request needs:
  // `message` for a receive, or a buffer for a send.
  void SendConnectOrAccept(Connection& connection, Input& input);
  void SatisfyRequest(Connection& connection, std::span<const std::byte> message);

 private:
  struct Draft {
    control::RecordType type;
    uint32_t value = 0;
    Bytes body;
  };

  Connection& Choose(Direction direction, Input& input);
  control::ConnId ConnIdFor(const Connection& connection, Input& input) const;
  void ForgeRecord(control::RecordType type, Input& input);
  Draft DraftHandshake(Connection& connection, Input& input) const;
  Draft DraftRdma(control::RecordType type, Connection& connection, Input& input);
  Draft DraftRecovery(control::RecordType type, Connection& connection, Input& input);
  Draft DraftPathRecord(control::RecordType type, Input& input);
  Draft DraftSendrecv(control::RecordType type, Connection& connection, Input& input) const;
  void OnRecord(const control::Record& record);

  FuzzEnv& env_;
  RawControlPlane& control_;
  const std::vector<control::ConnId> foreign_conn_ids_;
  const fabric::RemoteBuffer sink_;
  std::deque<Connection> connections_;
  // Used when there is no connection to choose from.
  Connection placeholder_{};
  uint32_t ack_round_ = 0;
  bool may_break_all_comms_ = false;
};

}  // namespace weft::fuzz
