#include "protocols/rdma/writer.h"

#include <algorithm>
#include <utility>

#include "protocols/protocol.h"

namespace weft::rdma {
namespace {

// A huge message is shared out in rounds of this much per path, as the paths' rates may change.
constexpr size_t kRound = size_t{4} << 20;
// No round is cut while every path has this much to do.
constexpr size_t kHorizon = 2 * kRound;

}  // namespace

bool Writer::Pump() {
  while (!uncut_.empty() && CutNext()) {
  }
  bool more = !uncut_.empty();
  for (const auto& outlet : outlets_) {
    PostPieces(*outlet);
    more |= !outlet->unposted.empty();
  }
  return more;
}

void Writer::Withdraw(const Write::Owner& owner, const absl::Status& reason) {
  uncut_.EraseIf([&](Write* write) {
    if (&write->owner != &owner) return false;
    write->failure.Update(reason);
    write->bytes_cut = static_cast<uint32_t>(write->bytes.size());
    EndIfOver(*write);
    return true;
  });
  for (const auto& outlet : outlets_) {
    outlet->unposted.EraseIf([&](PieceHandle& piece) {
      if (&piece->write.owner != &owner) return false;
      Drop(std::move(piece), reason);
      return true;
    });
  }
}

void Writer::Abandon(const absl::Status& reason) {
  while (posted_.size() != 0) {
    Piece& piece = **posted_.begin();
    --means_.in_flight[piece.outlet.path.rails.local];
    Drop(posted_.Remove(piece), reason);
  }
}

void Writer::OnCompletion(fabric::Operation& operation, size_t,
                          const fabric::OperationError* error) {
  auto& piece = static_cast<Piece&>(operation);
  Writer& writer = piece.outlet.writer;
  --writer.means_.in_flight[piece.outlet.path.rails.local];
  PieceHandle handle = writer.posted_.Remove(piece);
  if (error != nullptr) [[unlikely]] {
    // Whatever broke may have taken other messages with it, and there is no telling which.
    const link::Loss& loss = writer.means_.facilities.link.Lose(writer.peer_, error->status);
    return writer.Drop(std::move(handle), loss.status);
  }
  piece.outlet.gauge.OnDelivered(piece.bytes.size(), Clock::now());
  if (piece.immediate) ++piece.write.immediates_delivered;
  writer.Finish(std::move(handle));
}

Writer::Outlet& Writer::OutletOver(link::Path& path) {
  for (const auto& outlet : outlets_) {
    if (&outlet->path == &path) return *outlet;
  }
  return *outlets_.emplace_back(std::make_unique<Outlet>(Outlet{*this, path}));
}

bool Writer::CutNext() {
  const size_t paths = peer_.paired.size();
  std::array<Load, link::kMostRails> all_loads;
  const auto loads = std::span(all_loads).first(paths);
  for (size_t i = 0; i < paths; ++i) loads[i] = OutletOver(*peer_.paired[i]).gauge.load();
  if (paths > 1 && std::ranges::min(loads, {}, &Load::backlog).backlog >= kHorizon) return false;

  Write& write = *uncut_.front();
  const size_t left = write.bytes.size() - write.bytes_cut;
  const size_t size = paths == 1 ? left : std::min(left, paths * kRound);
  const Shares shares =
      paths == 1 ? Shares{size} : ShareOut(size, means_.facilities.settings.min_stripe_size, loads);
  const std::optional<Immediate> immediate = ImmediateFor(write, size, shares);
  const Instant now = Clock::now();
  for (size_t i = 0; i < paths; ++i) {
    if (shares[i] != 0) AddPiece(OutletOver(*peer_.paired[i]), write, shares[i], immediate, now);
  }
  if (size == left) EndIfOver(*uncut_.Pop());
  return true;
}

std::optional<Immediate> Writer::ImmediateFor(Write& write, size_t size,
                                              const Shares& shares) const {
  if (write.advert.slot == Slot::kNone) return std::nullopt;
  // The pieces say it all if they can tell their lengths, and are cut at once and so counted.
  const bool with_length =
      (write.features & (kNarrowImmediateFeature | kWideImmediateFeature)) != 0;
  if (with_length && size == write.bytes.size()) {
    write.needs_written = false;
    const auto pieces = std::ssize(shares) - std::ranges::count(shares, 0);
    return Immediate{write.advert.slot, static_cast<uint32_t>(pieces), 0};
  }
  if (means_.facilities.rails.front()->nic().profile.confirms_delivery) return std::nullopt;
  // A Written goes by another endpoint, and could overtake them.
  return Immediate{write.advert.slot, 0, 0};
}

void Writer::AddPiece(Outlet& outlet, Write& write, size_t size, std::optional<Immediate> immediate,
                      Instant now) {
  const auto length = static_cast<uint32_t>(size);
  if (immediate && (write.features & kWideImmediateFeature) != 0) immediate->length = length;
  PieceHandle piece =
      means_.pieces.Allocate(outlet, write, write.bytes.subspan(write.bytes_cut, size),
                             immediate ? std::optional(immediate->Encode()) : std::nullopt);
  write.bytes_cut += length;
  if (!piece) return write.failure.Update(means_.pieces.failure());
  ++write.unfinished_pieces;
  outlet.gauge.OnGiven(size, now);
  outlet.unposted.Push(std::move(piece));
}

void Writer::PostPieces(Outlet& outlet) {
  const Facilities& facilities = means_.facilities;
  size_t& in_flight = means_.in_flight[outlet.path.rails.local];
  while (!outlet.unposted.empty() && !peer_.loss &&
         in_flight < MostWritesInFlight(facilities.settings.cq_size) && outlet.pacer.AllowsNow()) {
    const fabric::PostResult result = Post(*outlet.unposted.front());
    if (result.busy()) return outlet.pacer.Refused(Clock::now());
    if (!result.posted()) {
      const fabric::Endpoint& endpoint = facilities.rails[outlet.path.rails.local]->data();
      facilities.link.Lose(peer_, endpoint.Error("fi_writemsg", result));
      return;
    }
    outlet.pacer.Accepted();
    ++in_flight;
    posted_.Add(outlet.unposted.Pop());
  }
}

fabric::PostResult Writer::Post(Piece& piece) {
  const link::Path& path = piece.outlet.path;
  const Write& write = piece.write;
  const Target& target = write.advert.targets[path.rails.remote];
  const auto offset = static_cast<uint64_t>(piece.bytes.data() - write.bytes.data());
  return means_.facilities.rails[path.rails.local]->data().Write(
      {piece.bytes, write.memory.DescriptorOn(path.rails.local)}, path.data_index(),
      {target.address + offset, fabric::RemoteKey{target.key}}, piece.immediate, piece);
}

void Writer::Drop(PieceHandle piece, const absl::Status& reason) {
  piece->outlet.gauge.OnWithdrawn(piece->bytes.size());
  piece->write.failure.Update(reason);
  Finish(std::move(piece));
}

void Writer::Finish(PieceHandle piece) {
  Write& write = piece->write;
  means_.pieces.Release(std::move(piece));
  --write.unfinished_pieces;
  EndIfOver(write);
}

void Writer::EndIfOver(Write& write) {
  if (write.unfinished_pieces == 0 && write.bytes_cut == write.bytes.size()) {
    write.owner.OnWriteEnded(write);
  }
}

}  // namespace weft::rdma
