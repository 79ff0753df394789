#pragma once

#include <algorithm>
#include <array>
#include <memory>
#include <optional>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "core/check.h"
#include "core/fifo.h"
#include "core/roster.h"
#include "protocols/link/stripes.h"
#include "protocols/protocol.h"
#include "protocols/retries.h"

namespace weft {

// One path, and the stripes assigned to it that are not posted yet.
template <typename Piece>
struct Outlet {
  link::Path& path;
  link::Gauge gauge;
  link::RetryPacer pacer;
  Fifo<typename Freelist<Piece>::Handle> unposted;
};

// The base class of a stripe: one RMA read, write or atomic over one path.
template <typename Piece>
struct Leg : fabric::Operation {
  link::Path& path() const { return outlet->path; }
  const fabric::AddressBook::Route& posted_route() const {
    if (!route) DieOfBrokenInvariant("the piece has been posted", std::source_location::current());
    return *route;
  }

  const std::span<std::byte> bytes;
  Outlet<Piece>* outlet = nullptr;
  // Set when posted. Keeps the address in the AV, as the path may move to a new remote endpoint
  // before the stripe completes.
  std::optional<fabric::AddressBook::Route> route;
  Instant given_at;
  link::Epoch epoch{};
  Retries::Turn turn{};
  uint32_t place = 0;

 private:
  friend Piece;
  Leg(Handler on_completion, std::span<std::byte> part) : Operation(on_completion), bytes(part) {}
};

// A worker's posted stripes, by local rail.
template <typename Piece>
using PostedPieces = std::array<Roster<Piece>, link::kMostRails>;

// Spreads stripes over one peer's active paths, and keeps the PathWriteStats from which the control
// plane detects failing paths. A stripe that is not posted yet can move to another path freely. Not
// thread-safe.
template <typename Piece>
class Outlets : Pinned {
 public:
  using Handle = Freelist<Piece>::Handle;
  using Usable = absl::InlinedVector<Outlet<Piece>*, link::kMostRails>;
  struct Round {
    size_t size;
    // In the order of the usable queues.
    link::Shares shares;
  };

  Outlets(const Facilities& facilities, link::Peer& peer, PostedPieces<Piece>& posted)
      : facilities_(facilities), peer_(peer), posted_(posted) {}

  // Returns the queues that can take stripes now, and moves the other queues' stripes to them.
  // Skips a path that is backing off, is being reset, or is failing while another is not.
  Usable Gather() {
    const auto failing = [](const link::Path* path) { return path->flow.failing(); };
    Usable usable;
    if (peer_.loss) return usable;
    for (link::Path* path : peer_.paired) {
      const link::Flow& flow = path->flow;
      if (flow.failures != 0 && (Clock::now() < flow.rests_until ||
                                 (flow.failing() && !std::ranges::all_of(peer_.paired, failing)))) {
        continue;
      }
      if (facilities_.link.fence().Allows(peer_, *path)) usable.push_back(&Over(*path));
    }
    for (const auto& outlet : outlets_) {
      if (!outlet->unposted.empty()) Reroute(*outlet, usable);
    }
    return usable;
  }

  // Returns how to stripe the next part of `left` bytes, or nothing if all paths are at
  // kMaxBacklog.
  std::optional<Round> NextRound(const Usable& usable, size_t left) const {
    const size_t paths = usable.size();
    const size_t size = std::min(left, paths * kRound);
    if (paths == 1) return Round{size, {size}};
    std::array<link::Load, link::kMostRails> all_loads{};
    const auto loads = std::span(all_loads).first(paths);
    for (size_t i = 0; i < paths; ++i) loads[i] = usable[i]->gauge.load();
    if (std::ranges::min(loads, {}, &link::Load::backlog).backlog >= kHorizon) return std::nullopt;
    return Round{size, link::ShareOut(size, facilities_.settings.min_stripe_size, loads)};
  }

  static void Assign(Outlet<Piece>& outlet, Handle piece, Instant now) {
    piece->outlet = &outlet;
    piece->given_at = now;
    if (outlet.path.flow.pieces++ == 0) outlet.path.flow.moved_at = now;
    outlet.gauge.OnGiven(piece->bytes.size(), now);
    outlet.unposted.Push(std::move(piece));
  }

  // Calls `post` on the queue's stripes in order. `post` returns the provider's result, or nothing
  // if it has withdrawn the stripe instead.
  template <typename Poster>
  void Post(Outlet<Piece>& outlet, Poster post) {
    link::Path& path = outlet.path;
    Roster<Piece>& posted = posted_[path.rails.local];
    while (!outlet.unposted.empty() &&
           posted.size() < MostWritesInFlight(facilities_.settings.cq_size) &&
           outlet.pacer.AllowsNow()) {
      const std::optional<fabric::PostResult> result = post(outlet.unposted.front());
      if (result && !result->posted()) return OnRefusal(outlet, *result);
      Handle handle = outlet.unposted.Pop();
      if (!result) continue;
      outlet.pacer.Accepted();
      Piece& piece = posted.Add(std::move(handle));
      piece.route.emplace(path.data_route());
      piece.epoch = peer_.remote[path.rails.remote].epoch;
      piece.turn = retries_.turn();
      path.flow.largest_posted = std::max(path.flow.posted++ == 0 ? 0 : path.flow.largest_posted,
                                          static_cast<uint32_t>(piece.bytes.size()));
    }
  }

  // For a posted stripe that the provider has released. The stripe stays assigned to its path.
  Handle TakeBack(Piece& piece) {
    link::Path& path = piece.path();
    if (--path.flow.posted == 0) path.flow.abandoned = false;
    return posted_[path.rails.local].Remove(piece);
  }

  // Exactly one of these two must follow each Assign.
  void OnDelivered(Piece& piece) {
    const Instant now = Clock::now();
    piece.outlet->gauge.OnDelivered(piece.bytes.size(), now);
    telemetry::RailReading& rail = facilities_.meter.rail(piece.path().rails.local);
    rail.counts.sent.Add(piece.bytes.size());
    rail.latency.Add(now - piece.given_at);
    piece.path().flow.moved_at = now;
    piece.path().flow.OnDelivered();
    retries_.OnDelivered();
    --piece.path().flow.pieces;
  }
  static void OnWithdrawn(Piece& piece) {
    piece.outlet->gauge.OnWithdrawn(piece.bytes.size());
    --piece.path().flow.pieces;
  }

  // Counts a stripe that has failed, or that an endpoint reset has taken back.
  void NoteDoubt(const Piece& piece, const absl::Status& error) const {
    if (!error.ok()) facilities_.meter.OnProviderError(peer_, piece.path().rails.local, error);
    if (!peer_.loss) facilities_.meter.OnRetry(peer_, piece.path(), piece.bytes.size());
  }

  Retries& retries() { return retries_; }
  bool has_unposted() const {
    return std::ranges::any_of(outlets_, [](const auto& each) { return !each->unposted.empty(); });
  }
  // Calls `withdraw` on each unposted stripe, and removes those for which it returns true.
  template <typename Predicate>
  void WithdrawIf(Predicate withdraw) {
    for (const auto& outlet : outlets_) outlet->unposted.EraseIf(withdraw);
  }

 private:
  // A huge transfer is striped in batches of this much per path, because the paths' rates may
  // change, and only a stripe's completion shows that its path is alive.
  static constexpr size_t kRound = size_t{4} << 20;
  // No batch is started while every path has this many bytes outstanding.
  static constexpr size_t kHorizon = 2 * kRound;

  Outlet<Piece>& Over(link::Path& path) {
    for (const auto& outlet : outlets_) {
      if (&outlet->path == &path) return *outlet;
    }
    return *outlets_.emplace_back(std::make_unique<Outlet<Piece>>(Outlet<Piece>{path}));
  }

  static void Reroute(Outlet<Piece>& from, const Usable& usable) {
    if (usable.empty() || std::ranges::count(usable, &from) != 0) return;
    const auto backlog = [](const auto* outlet) { return outlet->gauge.load().backlog; };
    while (!from.unposted.empty()) {
      OnWithdrawn(*from.unposted.front());
      Assign(*std::ranges::min(usable, {}, backlog), from.unposted.Pop(), Clock::now());
    }
  }

  void OnRefusal(Outlet<Piece>& outlet, fabric::PostResult result) {
    outlet.pacer.Refused(Clock::now());
    if (result.busy()) return;
    // A link that is down causes such errors, and may come back, so the stripe stays queued.
    peer_.last_error =
        facilities_.rails[outlet.path.rails.local]->data().Error(Piece::kCall, result);
    facilities_.meter.OnProviderError(peer_, outlet.path.rails.local, peer_.last_error);
    outlet.path.flow.MarkFailing();
  }

  const Facilities& facilities_;
  link::Peer& peer_;
  PostedPieces<Piece>& posted_;
  Retries retries_;
  std::vector<std::unique_ptr<Outlet<Piece>>> outlets_;
};

}  // namespace weft
