#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/pool.h"
#include "protocols/onesided/line.h"
#include "protocols/onesided/op.h"
#include "protocols/outlets.h"

namespace weft::onesided {

// Operations that the NICs carry out, with one peer, over all the paths that are paired with it.
//
// A piece that the provider has taken and not delivered is in doubt. Its operation then has the
// peer close the endpoint that the piece went to, and asks for the region's key. With the answer,
// nothing of it can land any more, and it starts anew; unless the region is gone, or it is an
// atomic, which may have been applied. Where the provider ignores bad keys, each operation asks
// before its first start too.
class Mover : Pinned {
 public:
  struct Piece : Leg<Piece> {
    static constexpr std::string_view kCall = "posting a read, write or atomic";

    Piece(Mover& by, Op& of, std::span<std::byte> part, size_t start)
        : Leg(&OnCompletion, part), mover(by), op(&of), offset(start) {}

    Mover& mover;
    // Null once nothing waits for it, on a provider that cannot take it back.
    Op* op;
    const size_t offset;
    // Its write has ended at this side, and a read has to show that it has landed.
    bool written = false;
  };

  // What the movers of one station share.
  struct Means {
    bool any_posted() const;

    const Facilities& facilities;
    Pool<Piece> pieces;
    PostedPieces<Piece> posted;
    // Where the end of a write does not show that it has landed, a read that follows it does. Peers
    // read the first word of this region, and we read into the second. Otherwise null.
    const Region* probe = nullptr;
  };

  class Owner : public OpOwner {
   public:
    // Pump has to be called after this poll.
    virtual void OnMoverHasWork() = 0;

   protected:
    ~Owner() = default;
  };

  Mover(Means& means, Line& line, Owner& owner)
      : means_(means),
        line_(line),
        owner_(owner),
        outlets_(means.facilities, line.peer(), means.posted) {}

  absl::Status AcceptTerms(std::span<const std::byte> terms);

  void Add(Op& op);
  // Gives the provider what it can. True if something is left for later.
  [[nodiscard]] bool Pump();
  void OnKey(const link::Record& record);

  // Fails each operation, as soon as the provider has none of its pieces.
  void Fail(const absl::Status& reason);
  // For a lost peer's pieces, which some providers never end.
  void GiveUpPosted();
  bool has_pieces() const { return pieces_ != 0; }
  // Shows the link's watch that the peer is alive.
  uint32_t pieces_delivered() const { return pieces_delivered_; }

  // That rail's data endpoint has closed.
  static void OnFenced(Means& means, uint8_t rail);

 private:
  using PieceHandle = Pool<Piece>::Handle;
  using Usable = Outlets<Piece>::Usable;

  static void OnCompletion(fabric::Operation& operation, size_t,
                           const fabric::OperationError* error);

  void AskForKey(Op& op, Haste haste);
  void Start(Op& op);
  // These give false if the operation has to wait.
  bool Cut(Op& op, const Usable& usable);
  bool CutAtomic(Op& op, const Usable& usable);
  void AddPiece(Outlet<Piece>& outlet, Op& op, std::span<std::byte> bytes);
  // If not, the operation has been told why.
  bool MayTake(Op& op, const link::Path& path);
  fabric::PostResult Post(Piece& piece);
  // Posts the read that follows a write. False if the provider is busy.
  bool Probe(Piece& piece);
  // `error` is OK for a piece that a fence has taken back.
  void PutInDoubt(PieceHandle piece, const absl::Status& error);
  absl::Status VerdictOnRepeating(Op& op);
  void Drop(PieceHandle piece);
  void Finish(PieceHandle piece);
  void EndIfOver(Op& op);

  Means& means_;
  Line& line_;
  Owner& owner_;
  Outlets<Piece> outlets_;
  Fifo<Op*> uncut_;
  Fifo<Op*> awaiting_keys_;
  // Written, and yet to be followed by their reads. They may still land, so they count as posted:
  // they keep their endpoints, and a fence waits for them or puts them in doubt.
  std::vector<Piece*> unprobed_;
  // Newer than those that callers have.
  absl::flat_hash_map<RegionId, Key> fresh_keys_;
  std::unique_ptr<const Key> probe_;
  absl::Status failure_;
  size_t pieces_ = 0;
  uint32_t pieces_delivered_ = 0;
};

}  // namespace weft::onesided
