#include "protocols/rdma/writer.h"

#include <algorithm>
#include <utility>

#include "core/crc32c.h"
#include "protocols/protocol.h"

namespace weft::rdma {
namespace {

// A huge message is shared out in rounds of this much per path: the paths' rates may change, and
// only the end of a piece shows that a path is alive.
constexpr size_t kRound = size_t{4} << 20;
// No round is cut while every path has this much to do.
constexpr size_t kHorizon = 2 * kRound;

// A message is given up only after these, and the peer timeout. It takes a live peer to make one.
constexpr uint16_t kLeastAttempts = 3;

uint32_t OffsetOf(const Writer::Piece& piece) {
  return static_cast<uint32_t>(piece.bytes.data() - piece.write.bytes.data());
}

void CutNoMore(Write& write) {
  write.uncut = {};
  write.to_repeat.clear();
}

// False if there is none.
bool MoveToNextPart(Write& write) {
  if (write.to_repeat.empty()) return false;
  write.uncut = write.to_repeat.back();
  write.to_repeat.pop_back();
  return true;
}

}  // namespace

bool Writer::Means::writing() const {
  return writes_in_doubt != 0 ||
         std::ranges::any_of(posted, [](const auto& roster) { return roster.size() != 0; });
}

bool Writer::Pump() {
  const Outlets usable = Usable();
  for (const auto& outlet : outlets_) {
    if (!outlet->unposted.empty()) Reroute(*outlet, usable);
  }
  while (!uncut_.empty() && !usable.empty() && CutNext(usable)) {
  }
  for (Outlet* outlet : usable) PostPieces(*outlet);
  return !uncut_.empty() || std::ranges::any_of(outlets_, [](const auto& outlet) {
    return !outlet->unposted.empty();
  });
}

void Writer::Resolve(Write& write, const Standing& standing) {
  --means_.writes_in_doubt;
  write.awaits_standing = false;
  write.to_repeat = std::exchange(write.doubted, {});
  write.needs_written = standing.finished == 0;
  write.immediates_delivered =
      write.needs_written ? standing.immediates_seen : write.immediates_posted;
  if (write.needs_written && write.failure.ok()) CountAttempt(write);
  if (!write.needs_written || !write.failure.ok()) CutNoMore(write);
  if (!MoveToNextPart(write)) return EndIfOver(write);
  // Later messages may be waiting for this one.
  uncut_.Push(&write);
  for (size_t i = uncut_.size() - 1; i != 0; --i) std::swap(uncut_[i], uncut_[i - 1]);
}

void Writer::CountAttempt(Write& write) {
  const Facilities& facilities = means_.facilities;
  const Settings& settings = facilities.settings;
  const bool for_ever = settings.peer_timeout == Duration::zero();
  const Duration limit = for_ever ? settings.stall_warning : settings.peer_timeout;
  write.attempts = std::min<uint16_t>(write.attempts, kLeastAttempts) + 1;
  if (write.attempts <= kLeastAttempts || limit == Duration::zero() ||
      Clock::now() - write.first_doubted < limit) {
    return;
  }
  const std::string text =
      absl::StrCat("it answers, but writes to it have failed for ", FormatDuration(limit), ": ",
                   peer_.last_error.ok() ? "they did not end" : peer_.last_error.message());
  if (!for_ever) {
    write.failure = facilities.link.Lose(peer_, absl::UnavailableError(text)).status;
  } else if (facilities.log.IsFirst(absl::StrCat("writes fail to ", peer_.name))) {
    facilities.log.Alert(absl::StrCat(peer_.name, " over ", facilities.device_name, ": ", text));
  }
}

void Writer::Withdraw(const Write::Owner& owner, const absl::Status& reason) {
  uncut_.EraseIf([&](Write* write) {
    if (&write->owner != &owner) return false;
    write->failure.Update(reason);
    CutNoMore(*write);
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

void Writer::OnFenced(Means& means, uint8_t rail) {
  for (Roster<Piece>& posted = means.posted[rail]; posted.size() != 0;) {
    Piece& piece = **posted.begin();
    Writer& writer = piece.outlet->writer;
    writer.PutInDoubt(writer.TakeBack(piece), absl::OkStatus());
  }
}

void Writer::Abandon(Means& means, const absl::Status& reason) {
  for (Roster<Piece>& posted : means.posted) {
    while (posted.size() != 0) {
      Piece& piece = **posted.begin();
      Writer& writer = piece.outlet->writer;
      writer.Drop(writer.TakeBack(piece), reason);
    }
  }
}

void Writer::OnCompletion(fabric::Operation& operation, size_t,
                          const fabric::OperationError* error) {
  auto& piece = static_cast<Piece&>(operation);
  Outlet& outlet = *piece.outlet;
  Writer& writer = outlet.writer;
  PieceHandle handle = writer.TakeBack(piece);
  if (error != nullptr) [[unlikely]] {
    return writer.PutInDoubt(std::move(handle), error->status);
  }
  outlet.gauge.OnDelivered(piece.bytes.size(), Clock::now());
  outlet.path.flow.OnDelivered();
  Write& write = piece.write;
  if (piece.immediate) ++write.immediates_delivered;
  write.delivered_over |= link::OnlyRail(outlet.path.rails.remote);
  if ((write.features & kChecksumFeature) != 0) {
    write.owner.OnPieceDelivered(write, {.rail = outlet.path.rails.remote,
                                         .offset = OffsetOf(piece),
                                         .size = static_cast<uint32_t>(piece.bytes.size()),
                                         .sum = piece.sum});
  }
  writer.Finish(std::move(handle));
}

Writer::Outlet& Writer::OutletOver(link::Path& path) {
  for (const auto& outlet : outlets_) {
    if (&outlet->path == &path) return *outlet;
  }
  return *outlets_.emplace_back(std::make_unique<Outlet>(Outlet{*this, path}));
}

Writer::Outlets Writer::Usable() {
  const auto failing = [](const link::Path* path) { return path->flow.failing(); };
  const link::Fence& fence = means_.facilities.link.fence();
  Outlets usable;
  if (peer_.loss) return usable;
  for (link::Path* path : peer_.paired) {
    const link::Flow& flow = path->flow;
    if (flow.failures != 0 && (Clock::now() < flow.rests_until ||
                               (flow.failing() && !std::ranges::all_of(peer_.paired, failing)))) {
      continue;
    }
    if (fence.Allows(peer_, *path)) usable.push_back(&OutletOver(*path));
  }
  return usable;
}

bool Writer::CutNext(const Outlets& usable) {
  const size_t paths = usable.size();
  std::array<Load, link::kMostRails> all_loads;
  const auto loads = std::span(all_loads).first(paths);
  for (size_t i = 0; i < paths; ++i) loads[i] = usable[i]->gauge.load();
  if (paths > 1 && std::ranges::min(loads, {}, &Load::backlog).backlog >= kHorizon) return false;

  Write& write = *uncut_.front();
  const size_t size = std::min(write.uncut.size(), paths * kRound);
  const Shares shares =
      paths == 1 ? Shares{size} : ShareOut(size, means_.facilities.settings.min_stripe_size, loads);
  const std::optional<Immediate> immediate = ImmediateFor(write, size, shares);
  const Instant now = Clock::now();
  for (size_t i = 0; i < paths; ++i) {
    if (shares[i] != 0) AddPiece(*usable[i], write, shares[i], immediate, now);
  }
  if (write.uncut.empty() && !MoveToNextPart(write)) EndIfOver(*uncut_.Pop());
  return true;
}

std::optional<Immediate> Writer::ImmediateFor(Write& write, size_t size,
                                              const Shares& shares) const {
  if (write.advert.slot == Slot::kNone) return std::nullopt;
  // The pieces say it all if they can tell their lengths, and are cut at once and so counted.
  const bool with_length =
      (write.features & (kNarrowImmediateFeature | kWideImmediateFeature)) != 0;
  if (with_length && size == write.bytes.size() && write.attempts == 1 &&
      (write.features & kChecksumFeature) == 0) {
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
  if (immediate && (write.features & kWideImmediateFeature) != 0) {
    immediate->length = static_cast<uint32_t>(size);
  }
  PieceHandle piece =
      means_.pieces.Allocate(write, write.uncut.first(size),
                             immediate ? std::optional(immediate->Encode()) : std::nullopt);
  write.uncut = write.uncut.subspan(size);
  if (!piece) return write.failure.Update(means_.pieces.failure());
  ++write.unfinished_pieces;
  Assign(outlet, std::move(piece), now);
}

void Writer::Assign(Outlet& outlet, PieceHandle piece, Instant now) {
  piece->outlet = &outlet;
  ++outlet.path.flow.pieces;
  outlet.gauge.OnGiven(piece->bytes.size(), now);
  outlet.unposted.Push(std::move(piece));
}

void Writer::Reroute(Outlet& from, const Outlets& usable) {
  if (usable.empty() || std::ranges::count(usable, &from) != 0) return;
  const auto backlog = [](const Outlet* outlet) { return outlet->gauge.load().backlog; };
  while (!from.unposted.empty()) {
    --from.path.flow.pieces;
    from.gauge.OnWithdrawn(from.unposted.front()->bytes.size());
    Assign(*std::ranges::min(usable, {}, backlog), from.unposted.Pop(), Clock::now());
  }
}

void Writer::PostPieces(Outlet& outlet) {
  const Facilities& facilities = means_.facilities;
  link::Path& path = outlet.path;
  Roster<Piece>& posted = means_.posted[path.rails.local];
  while (!outlet.unposted.empty() &&
         posted.size() < MostWritesInFlight(facilities.settings.cq_size) &&
         outlet.pacer.AllowsNow()) {
    if (const fabric::PostResult result = Post(*outlet.unposted.front()); !result.posted()) {
      outlet.pacer.Refused(Clock::now());
      if (result.busy()) return;
      // A link that is down gives such errors, and may come back.
      peer_.last_error = facilities.rails[path.rails.local]->data().Error("fi_writemsg", result);
      path.flow.MarkFailing();
      return;
    }
    outlet.pacer.Accepted();
    Piece& piece = posted.Add(outlet.unposted.Pop());
    piece.route.emplace(path.data_route());
    piece.epoch = peer_.remote[path.rails.remote].epoch;
    path.flow.largest_posted = std::max(path.flow.posted++ == 0 ? 0 : path.flow.largest_posted,
                                        static_cast<uint32_t>(piece.bytes.size()));
    if (piece.immediate) ++piece.write.immediates_posted;
    if ((piece.write.features & kChecksumFeature) != 0) piece.sum = Crc32c(piece.bytes);
  }
}

fabric::PostResult Writer::Post(Piece& piece) {
  const link::Path& path = piece.outlet->path;
  const Write& write = piece.write;
  const Target& target = write.advert.targets[path.rails.remote];
  if (target.address == kNoAddress || !write.memory.ServesOn(path.rails.local)) {
    return fabric::PostResult(-FI_ENOKEY);
  }
  return means_.facilities.rails[path.rails.local]->data().Write(
      {piece.bytes, write.memory.DescriptorOn(path.rails.local)}, path.data_route().index(),
      {target.address + OffsetOf(piece), fabric::RemoteKey{target.key}}, piece.immediate, piece);
}

Writer::PieceHandle Writer::TakeBack(Piece& piece) {
  link::Path& path = piece.outlet->path;
  if (--path.flow.posted == 0) path.flow.abandoned = false;
  return means_.posted[path.rails.local].Remove(piece);
}

void Writer::PutInDoubt(PieceHandle piece, const absl::Status& error) {
  link::Link& link = means_.facilities.link;
  link::Path& path = piece->outlet->path;
  if (!means_.facilities.rails[path.rails.local]->can_fence()) link.Lose(peer_, error);
  if (peer_.loss) return Drop(std::move(piece), peer_.loss->status);
  link.DoubtWrite(peer_, path, piece->epoch, error);
  Write& write = piece->write;
  if (write.doubted.empty()) {
    ++means_.writes_in_doubt;
    if (write.attempts == 1) write.first_doubted = Clock::now();
  }
  write.doubted.push_back(piece->bytes);
  Drop(std::move(piece), absl::OkStatus());
}

void Writer::Drop(PieceHandle piece, const absl::Status& reason) {
  piece->outlet->gauge.OnWithdrawn(piece->bytes.size());
  piece->write.failure.Update(reason);
  Finish(std::move(piece));
}

void Writer::Finish(PieceHandle piece) {
  Write& write = piece->write;
  --piece->outlet->path.flow.pieces;
  means_.pieces.Release(std::move(piece));
  --write.unfinished_pieces;
  EndIfOver(write);
}

void Writer::EndIfOver(Write& write) {
  if (write.unfinished_pieces != 0 || !write.uncut.empty()) return;
  if (write.doubted.empty()) return write.owner.OnWriteEnded(write);
  write.awaits_standing = true;
  write.owner.OnWriteDoubted(write);
}

}  // namespace weft::rdma
