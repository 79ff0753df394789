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

// Posts one peer's puts, gets and atomics to the NICs, striped over the peer's active paths.
//
// A stripe that was posted but not delivered is unconfirmed. Its operation then asks the peer to
// reset the endpoint that the stripe went to, and queries the region's rkey. Once the reply
// arrives, no stripe can land any more, and the operation restarts. It fails instead if the region
// is gone, or if it is an atomic, which may have been applied. If the provider ignores bad keys,
// every operation also queries the rkey before it first starts.
class Mover : Pinned {
 public:
  struct Piece : Leg<Piece> {
    static constexpr std::string_view kCall = "posting a read, write or atomic";

    Piece(Mover& by, Op& of, std::span<std::byte> part, size_t start)
        : Leg(&OnCompletion, part), mover(by), op(&of), offset(start) {}

    Mover& mover;
    // Null once the operation has failed, on a provider that cannot cancel the stripe.
    Op* op;
    const size_t offset;
    // The write has completed locally, and a readback has to show that it has landed.
    bool written = false;
  };

  // State shared by all initiators of one worker.
  struct Means {
    bool any_posted() const;

    const Facilities& facilities;
    Pool<Piece> pieces;
    PostedPieces<Piece> posted;
    // Set if a write's completion does not show that it has landed, so that a read must follow it.
    // Peers read the first word of this region, and our reads go to the second.
    const Region* probe = nullptr;
  };

  class Owner : public OpOwner {
   public:
    // Progress must be called after this poll.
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
  // Stripes and posts as much as possible. Returns true if work remains.
  [[nodiscard]] bool Pump();
  void OnKey(const link::Record& record);

  // Fails each operation as soon as none of its stripes is posted.
  void Fail(const absl::Status& reason);
  // Gives up on a lost peer's posted stripes, which some providers never complete.
  void GiveUpPosted();
  bool has_pieces() const { return pieces_ != 0; }
  // A change in this count shows the liveness monitor that the peer is alive.
  uint32_t pieces_delivered() const { return pieces_delivered_; }

  // The rail's data endpoint has closed, so its posted stripes become unconfirmed.
  static void OnFenced(Means& means, uint8_t rail);

 private:
  using PieceHandle = Pool<Piece>::Handle;
  using Usable = Outlets<Piece>::Usable;

  static void OnCompletion(fabric::Operation& operation, size_t,
                           const fabric::OperationError* error);

  void AskForKey(Op& op, Haste haste);
  void Start(Op& op);
  // Both return false if the operation has to wait for a path.
  bool Cut(Op& op, const Usable& usable);
  bool CutAtomic(Op& op, const Usable& usable);
  void AddPiece(Outlet<Piece>& outlet, Op& op, std::span<std::byte> bytes);
  // When it returns false, `op` has failed or has `needs_rkey` set.
  bool MayTake(Op& op, const link::Path& path);
  fabric::PostResult Post(Piece& piece);
  // Posts the read that confirms a write. Returns false if the provider is busy.
  bool Probe(Piece& piece);
  // `error` is OK for a stripe that an endpoint reset has cancelled.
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
  // Stripes whose write has completed and whose readback is not yet posted. They may still land, so
  // they count as posted: an endpoint reset waits for them, or marks them unconfirmed.
  std::vector<Piece*> unprobed_;
  // Rkeys from replies, which replace the callers' outdated copies after an endpoint reset.
  absl::flat_hash_map<RegionId, Key> fresh_keys_;
  std::unique_ptr<const Key> probe_;
  absl::Status failure_;
  size_t pieces_ = 0;
  uint32_t pieces_delivered_ = 0;
};

}  // namespace weft::onesided
