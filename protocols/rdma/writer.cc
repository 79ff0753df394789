#include "protocols/rdma/writer.h"

#include <algorithm>
#include <utility>

#include "core/crc32c.h"

namespace weft::rdma {
namespace {

uint32_t OffsetOf(const Writer::Piece& piece) {
  return static_cast<uint32_t>(piece.bytes.data() - piece.write.bytes.data());
}

void CutNoMore(Write& write) {
  write.uncut = {};
  write.to_repeat.clear();
}

// Makes the next range of `to_retry` the one to stripe. Returns false if there is none.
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
  const Usable usable = outlets_.Gather();
  while (!uncut_.empty() && !usable.empty() && CutNext(usable)) {
  }
  for (Outlet<Piece>* outlet : usable) {
    outlets_.Post(*outlet, [this](PieceHandle& piece) { return Post(*piece); });
  }
  return !uncut_.empty() || outlets_.has_unposted();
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
  // The retry goes to the front of the queue, as later messages may be waiting for it.
  uncut_.Push(&write);
  for (size_t i = uncut_.size() - 1; i != 0; --i) std::swap(uncut_[i], uncut_[i - 1]);
}

void Writer::CountAttempt(Write& write) {
  const Facilities& facilities = means_.facilities;
  const Settings& settings = facilities.settings;
  const bool for_ever = settings.peer_timeout == Duration::zero();
  const Duration limit = for_ever ? settings.stall_warning : settings.peer_timeout;
  if (!outlets_.retries().RunOut(write.attempts, limit, Clock::now())) return;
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
  outlets_.WithdrawIf([&](PieceHandle& piece) {
    if (&piece->write.owner != &owner) return false;
    Drop(std::move(piece), reason);
    return true;
  });
}

void Writer::OnFenced(Means& means, uint8_t rail) {
  for (Roster<Piece>& posted = means.posted[rail]; posted.size() != 0;) {
    Piece& piece = **posted.begin();
    piece.writer.PutInDoubt(piece.writer.outlets_.TakeBack(piece), absl::OkStatus());
  }
}

void Writer::Abandon(Means& means, const absl::Status& reason) {
  for (Roster<Piece>& posted : means.posted) {
    while (posted.size() != 0) {
      Piece& piece = **posted.begin();
      piece.writer.Drop(piece.writer.outlets_.TakeBack(piece), reason);
    }
  }
}

void Writer::OnCompletion(fabric::Operation& operation, size_t,
                          const fabric::OperationError* error) {
  auto& piece = static_cast<Piece&>(operation);
  Writer& writer = piece.writer;
  PieceHandle handle = writer.outlets_.TakeBack(piece);
  if (error != nullptr) [[unlikely]] {
    return writer.PutInDoubt(std::move(handle), error->status);
  }
  writer.outlets_.OnDelivered(piece);
  Write& write = piece.write;
  if (piece.immediate) ++write.immediates_delivered;
  write.delivered_over |= link::OnlyRail(piece.path().rails.remote);
  if ((write.features & kChecksumFeature) != 0) {
    write.owner.OnPieceDelivered(write, {.rail = piece.path().rails.remote,
                                         .offset = OffsetOf(piece),
                                         .size = static_cast<uint32_t>(piece.bytes.size()),
                                         .sum = piece.sum});
  }
  writer.Finish(std::move(handle));
}

bool Writer::CutNext(const Usable& usable) {
  Write& write = *uncut_.front();
  const auto round = outlets_.NextRound(usable, write.uncut.size());
  if (!round) return false;
  const link::Shares& shares = round->shares;
  const std::optional<Immediate> immediate = ImmediateFor(write, round->size, shares);
  const Instant now = Clock::now();
  for (size_t i = 0; i < usable.size(); ++i) {
    if (shares[i] != 0) AddPiece(*usable[i], write, shares[i], immediate, now);
  }
  if (write.uncut.empty() && !MoveToNextPart(write)) EndIfOver(*uncut_.Pop());
  return true;
}

std::optional<Immediate> Writer::ImmediateFor(Write& write, size_t size,
                                              const link::Shares& shares) const {
  if (write.advert.slot == Slot::kNone) return std::nullopt;
  // No FIN is needed if the whole message is striped in one batch, as the stripe count is then
  // known.
  if (size == write.bytes.size() && write.attempts.failed == 0 &&
      (write.features & kChecksumFeature) == 0) {
    write.needs_written = false;
    const auto pieces = std::ssize(shares) - std::ranges::count(shares, 0);
    return Immediate{write.advert.slot, static_cast<uint32_t>(pieces), 0};
  }
  if (means_.facilities.rails.front()->nic().profile.confirms_delivery) return std::nullopt;
  // The FIN uses another endpoint and could overtake the writes, so the receiver counts immediates.
  return Immediate{write.advert.slot, 0, 0};
}

void Writer::AddPiece(Outlet<Piece>& outlet, Write& write, size_t size,
                      std::optional<Immediate> immediate, Instant now) {
  if (immediate && (write.features & kWideImmediateFeature) != 0) {
    immediate->length = static_cast<uint32_t>(size);
  }
  PieceHandle piece =
      means_.pieces.Allocate(*this, write, write.uncut.first(size),
                             immediate ? std::optional(immediate->Encode()) : std::nullopt);
  write.uncut = write.uncut.subspan(size);
  if (!piece) return write.failure.Update(means_.pieces.failure());
  ++write.unfinished_pieces;
  Outlets<Piece>::Assign(outlet, std::move(piece), now);
}

fabric::PostResult Writer::Post(Piece& piece) {
  const link::Path& path = piece.path();
  Write& write = piece.write;
  const Target& target = write.advert.targets[path.rails.remote];
  if (target.address == kNoAddress || !write.memory.ServesOn(path.rails.local)) {
    return fabric::PostResult(-FI_ENOKEY);
  }
  const fabric::PostResult result = means_.facilities.rails[path.rails.local]->Write(
      {piece.bytes, write.memory.DescriptorOn(path.rails.local)}, path.data_route().index(),
      {target.address + OffsetOf(piece), fabric::RemoteKey{target.key}}, piece.immediate, piece);
  if (!result.posted()) return result;
  if (piece.immediate) ++write.immediates_posted;
  if ((write.features & kChecksumFeature) != 0) piece.sum = Crc32c(piece.bytes);
  return result;
}

void Writer::PutInDoubt(PieceHandle piece, const absl::Status& error) {
  link::Link& link = means_.facilities.link;
  link::Path& path = piece->path();
  if (!means_.facilities.rails[path.rails.local]->can_fence()) link.Lose(peer_, error);
  outlets_.NoteDoubt(*piece, error);
  if (peer_.loss) return Drop(std::move(piece), peer_.loss->status);
  link.DoubtWrite(peer_, path, piece->epoch, error);
  Write& write = piece->write;
  if (write.doubted.empty()) {
    ++means_.writes_in_doubt;
    write.attempts.NoteDoubt(piece->turn, piece->given_at, Clock::now());
  }
  write.doubted.push_back(piece->bytes);
  Drop(std::move(piece), absl::OkStatus());
}

void Writer::Drop(PieceHandle piece, const absl::Status& reason) {
  Outlets<Piece>::OnWithdrawn(*piece);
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
  if (write.unfinished_pieces != 0 || !write.uncut.empty()) return;
  if (write.doubted.empty()) return write.owner.OnWriteEnded(write);
  write.awaits_standing = true;
  write.owner.OnWriteDoubted(write);
}

}  // namespace weft::rdma
