#pragma once

#include <array>
#include <memory>
#include <optional>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "core/fifo.h"
#include "core/pool.h"
#include "core/roster.h"
#include "protocols/rdma/stripes.h"
#include "protocols/rdma/write.h"

namespace weft::rdma {

// Writes to one peer, over all the paths that are paired with it. A piece that the provider has
// not taken can change its path freely. One that it has taken and not delivered is in doubt, and is
// written again only after the peer has fenced. Not thread-safe.
class Writer : Pinned {
  struct Outlet;

 public:
  struct Piece : fabric::Operation {
    Piece(Write& of, std::span<std::byte> part, std::optional<uint64_t> data)
        : Operation(&OnCompletion), write(of), bytes(part), immediate(data) {}

    Write& write;
    const std::span<std::byte> bytes;
    const std::optional<uint64_t> immediate;
    Outlet* outlet = nullptr;
    // Once posted. The path may have moved on to another endpoint before it ends.
    std::optional<fabric::AddressBook::Route> route;
    link::Epoch epoch{};
    uint32_t sum = 0;
    uint32_t place = 0;
  };

  // What the writers of one station share.
  struct Means {
    // Whether anything may still land in a peer's memory.
    bool writing() const;

    const Facilities& facilities;
    Pool<Piece> pieces;
    // By our rail.
    std::array<Roster<Piece>, link::kMostRails> posted;
    size_t writes_in_doubt = 0;
  };

  Writer(Means& means, link::Peer& peer) : means_(means), peer_(peer) {}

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

  struct Outlet {
    Writer& writer;
    link::Path& path;
    Gauge gauge;
    link::RetryPacer pacer;
    Fifo<PieceHandle> unposted;
  };
  using Outlets = absl::InlinedVector<Outlet*, link::kMostRails>;

  static void OnCompletion(fabric::Operation& operation, size_t,
                           const fabric::OperationError* error);

  Outlet& OutletOver(link::Path& path);
  Outlets Usable();
  // False if all paths have enough to do.
  bool CutNext(const Outlets& usable);
  // What the pieces of this round are to carry, apart from their lengths.
  std::optional<Immediate> ImmediateFor(Write& write, size_t size, const Shares& shares) const;
  void AddPiece(Outlet& outlet, Write& write, size_t size, std::optional<Immediate> immediate,
                Instant now);
  static void Assign(Outlet& outlet, PieceHandle piece, Instant now);
  static void Reroute(Outlet& from, const Outlets& usable);
  void PostPieces(Outlet& outlet);
  fabric::PostResult Post(Piece& piece);
  PieceHandle TakeBack(Piece& piece);
  // `error` is OK for a piece that a fence has taken back.
  void PutInDoubt(PieceHandle piece, const absl::Status& error);
  void CountAttempt(Write& write);
  void Drop(PieceHandle piece, const absl::Status& reason);
  void Finish(PieceHandle piece);
  static void EndIfOver(Write& write);

  Means& means_;
  link::Peer& peer_;
  Fifo<Write*> uncut_;
  std::vector<std::unique_ptr<Outlet>> outlets_;
};

}  // namespace weft::rdma
