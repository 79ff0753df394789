#pragma once

#include <optional>
#include <string_view>

#include "core/pool.h"
#include "protocols/outlets.h"
#include "protocols/rdma/write.h"

namespace weft::rdma {

// Writes to one peer, over all the paths that are paired with it. A piece that the provider has
// taken and not delivered is in doubt, and is written again only after the peer has fenced. Not
// thread-safe.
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

  // What the writers of one station share.
  struct Means {
    // Whether anything may still land in a peer's memory.
    bool writing() const;

    const Facilities& facilities;
    Pool<Piece> pieces;
    PostedPieces<Piece> posted;
    size_t writes_in_doubt = 0;
  };

  Writer(Means& means, link::Peer& peer)
      : means_(means), peer_(peer), outlets_(means.facilities, peer, means.posted) {}

  // `write` is not empty, and fits its advert.
  void Add(Write& write) {
    uncut_.Push(&write);
    means_.facilities.link.KeepWatch(peer_);
  }
  // Gives the provider what it can. True if something is left for later.
  [[nodiscard]] bool Pump();
  // For a write that awaits it. Ends the write, unless it has parts to repeat and has not failed.
  void Resolve(Write& write, const Standing& standing);
  // Fails the owner's writes, except those that are wholly with the provider.
  void Withdraw(const Write::Owner& owner, const absl::Status& reason);

  // That rail's data endpoint has closed.
  static void OnFenced(Means& means, uint8_t rail);
  // The rails have been shut. Every owner has withdrawn.
  static void Abandon(Means& means, const absl::Status& reason);

 private:
  using PieceHandle = Pool<Piece>::Handle;
  using Usable = Outlets<Piece>::Usable;

  static void OnCompletion(fabric::Operation& operation, size_t,
                           const fabric::OperationError* error);

  // False if all paths have enough to do.
  bool CutNext(const Usable& usable);
  // What the pieces of this round are to carry, apart from their lengths.
  std::optional<Immediate> ImmediateFor(Write& write, size_t size,
                                        const link::Shares& shares) const;
  void AddPiece(Outlet<Piece>& outlet, Write& write, size_t size,
                std::optional<Immediate> immediate, Instant now);
  fabric::PostResult Post(Piece& piece);
  // `error` is OK for a piece that a fence has taken back.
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
