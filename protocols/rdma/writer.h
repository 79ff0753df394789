#pragma once

#include <optional>
#include <string_view>

#include "core/pool.h"
#include "protocols/outlets.h"
#include "protocols/rdma/write.h"

namespace weft::rdma {

// Stripes rendezvous sends to one peer over its active paths. A stripe that was posted but not
// delivered is unconfirmed, and is written again only after the peer has reset the endpoint that it
// went to. Not thread-safe.
class Writer : Pinned {
 public:
  struct Piece : Leg<Piece> {
    static constexpr std::string_view kCall = "fi_writemsg";

    Piece(Writer& by, Write& of, std::span<std::byte> part, std::optional<uint64_t> data)
        : Leg(&OnCompletion, part), writer(by), write(of), immediate(data) {}

    Writer& writer;
    Write& write;
    const std::optional<uint64_t> immediate;
    uint32_t sum = 0;
  };

  // State shared by all writers of one worker.
  struct Means {
    // Whether any write may still land in a peer's memory.
    bool writing() const;

    const Facilities& facilities;
    Pool<Piece> pieces;
    PostedPieces<Piece> posted;
    size_t writes_in_doubt = 0;
  };

  Writer(Means& means, link::Peer& peer)
      : means_(means), peer_(peer), outlets_(means.facilities, peer, means.posted) {}

  // `rndv` must not be empty, and must fit the buffer of its CTS.
  void Add(Write& write) {
    uncut_.Push(&write);
    means_.facilities.link.KeepWatch(peer_);
  }
  // Stripes and posts as much as possible. Returns true if work remains.
  [[nodiscard]] bool Pump();
  // Requires `rndv.awaits_status`. Retries the unconfirmed ranges, unless the message did arrive or
  // the send has failed; then it completes the send.
  void Resolve(Write& write, const Standing& standing);
  // Fails the owner's sends, except those whose stripes are all posted already.
  void Withdraw(const Write::Owner& owner, const absl::Status& reason);

  // The rail's data endpoint has closed, so its posted stripes become unconfirmed.
  static void OnFenced(Means& means, uint8_t rail);
  // Fails every posted stripe. Every owner must have called Cancel.
  static void Abandon(Means& means, const absl::Status& reason);

 private:
  using PieceHandle = Pool<Piece>::Handle;
  using Usable = Outlets<Piece>::Usable;

  static void OnCompletion(fabric::Operation& operation, size_t,
                           const fabric::OperationError* error);

  // Returns false if every path has a full backlog.
  bool CutNext(const Usable& usable);
  // The immediate data for this batch's stripes, without their lengths.
  std::optional<Immediate> ImmediateFor(Write& write, size_t size,
                                        const link::Shares& shares) const;
  void AddPiece(Outlet<Piece>& outlet, Write& write, size_t size,
                std::optional<Immediate> immediate, Instant now);
  fabric::PostResult Post(Piece& piece);
  // `error` is OK for a stripe that an endpoint reset has cancelled.
  void PutInDoubt(PieceHandle piece, const absl::Status& error);
  void CountAttempt(Write& write);
  void Drop(PieceHandle piece, const absl::Status& reason);
  void Finish(PieceHandle piece);
  static void EndIfOver(Write& write);

  Means& means_;
  link::Peer& peer_;
  Fifo<Write*> uncut_;
  Outlets<Piece> outlets_;
};

}  // namespace weft::rdma
