#pragma once

#include <array>
#include <memory>
#include <optional>
#include <vector>

#include "core/fifo.h"
#include "core/roster.h"
#include "protocols/comm.h"
#include "protocols/rdma/pool.h"
#include "protocols/rdma/stripes.h"
#include "protocols/rdma/wire.h"

namespace weft::rdma {

// A peer's buffer.
struct Advert {
  uint32_t size;
  Slot slot;
  // By the peer's rail.
  std::array<Target, link::kMostRails> targets;
};

// One message on its way into an advertised buffer. It must not move or die until it has ended.
struct Write {
  class Owner {
   public:
    // No piece is with the provider any more. Must not call the writer.
    virtual void OnWriteEnded(Write& write) = 0;

   protected:
    ~Owner() = default;
  };

  Owner& owner;
  Request& request;
  const std::span<std::byte> bytes;
  Registration& memory;
  const Advert advert;
  // Of its connection.
  const link::Features features;

  // The writer's.
  absl::Status failure;
  bool needs_written = true;
  uint32_t immediates_delivered = 0;
  uint32_t bytes_cut = 0;
  uint32_t unfinished_pieces = 0;
};

// Writes to one peer, over all the paths that are paired with it. Not thread-safe.
class Writer : Pinned {
  struct Outlet;

 public:
  struct Piece : fabric::Operation {
    Piece(Outlet& via, Write& of, std::span<std::byte> part, std::optional<uint64_t> data)
        : Operation(&OnCompletion), outlet(via), write(of), bytes(part), immediate(data) {}

    Outlet& outlet;
    Write& write;
    const std::span<std::byte> bytes;
    const std::optional<uint64_t> immediate;
    uint32_t place = 0;
  };

  // What the writers of one station share.
  struct Means {
    const Facilities& facilities;
    Pool<Piece> pieces;
    std::array<size_t, link::kMostRails> in_flight{};
  };

  Writer(Means& means, link::Peer& peer) : means_(means), peer_(peer) {}

  // `write` is not empty, and fits its advert.
  void Add(Write& write) { uncut_.Push(&write); }
  // Gives the provider what it can. True if something is left for later.
  [[nodiscard]] bool Pump();

  // Fails the owner's writes, except those that are wholly with the provider.
  void Withdraw(const Write::Owner& owner, const absl::Status& reason);
  // The rails have been shut. Every owner has withdrawn.
  void Abandon(const absl::Status& reason);

 private:
  using PieceHandle = Pool<Piece>::Handle;

  struct Outlet {
    Writer& writer;
    link::Path& path;
    Gauge gauge;
    link::RetryPacer pacer;
    Fifo<PieceHandle> unposted;
  };

  static void OnCompletion(fabric::Operation& operation, size_t,
                           const fabric::OperationError* error);

  Outlet& OutletOver(link::Path& path);
  // False if all paths have enough to do.
  bool CutNext();
  // What the pieces of this round are to carry, apart from their lengths.
  std::optional<Immediate> ImmediateFor(Write& write, size_t size, const Shares& shares) const;
  void AddPiece(Outlet& outlet, Write& write, size_t size, std::optional<Immediate> immediate,
                Instant now);
  void PostPieces(Outlet& outlet);
  fabric::PostResult Post(Piece& piece);
  void Drop(PieceHandle piece, const absl::Status& reason);
  void Finish(PieceHandle piece);
  static void EndIfOver(Write& write);

  Means& means_;
  link::Peer& peer_;
  Fifo<Write*> uncut_;
  std::vector<std::unique_ptr<Outlet>> outlets_;
  Roster<Piece> posted_;
};

}  // namespace weft::rdma
