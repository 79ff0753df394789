#include "protocols/onesided/mover.h"

#include <algorithm>
#include <utility>

#include "protocols/station.h"

namespace weft::onesided {
namespace {

using Kind = Op::Kind;

constexpr size_t kMostFreshKeys = 1024;
constexpr size_t kProbeSize = 8;
// Atomics of different NICs are not atomic against each other, so all go to the peer's first NIC.
constexpr uint8_t kRailOfAtomics = 0;

fabric::AtomicCall::Words& WordsOf(const Op& op) {
  return *reinterpret_cast<fabric::AtomicCall::Words*>(op.words.bytes().data());
}

bool GoesOn(const Op& op) { return op.failure.ok() && !op.motion.needs_key; }

}  // namespace

bool Mover::Means::any_posted() const {
  return std::ranges::any_of(posted, [](const auto& roster) { return roster.size() != 0; });
}

absl::Status Mover::AcceptTerms(std::span<const std::byte> terms) {
  if (means_.probe == nullptr) return absl::OkStatus();
  const absl::StatusOr<Key> key = Key::Unpack(terms);
  if (!key.ok()) return MalformedAnswer();
  probe_ = std::make_unique<Key>(*key);
  return absl::OkStatus();
}

void Mover::Add(Op& op) {
  means_.facilities.link.KeepWatch(line_.peer());
  if (!means_.facilities.rails.front()->nic().profile.ignores_bad_keys) return Start(op);
  op.motion.needs_key = true;
  AskForKey(op, Haste::kFirst);
}

void Mover::AskForKey(Op& op, Haste haste) {
  awaiting_keys_.Push(&op);
  line_.Send(link::RecordType::kKeyQuery, static_cast<uint64_t>(op.target.key.region), {}, {},
             haste);
}

void Mover::Start(Op& op) {
  op.motion.cut = 0;
  op.motion.awaits_cutting = true;
  uncut_.Push(&op);
  owner_.OnMoverHasWork();
}

bool Mover::Pump() {
  std::erase_if(unprobed_, [this](Piece* piece) { return Probe(*piece); });
  if (uncut_.empty() && !outlets_.has_unposted()) return !unprobed_.empty();
  const Usable usable = outlets_.Gather();
  while (!uncut_.empty()) {
    Op& op = *uncut_.front();
    if (GoesOn(op) && !(op.kind == Kind::kAtomic ? CutAtomic(op, usable) : Cut(op, usable))) break;
    uncut_.Pop()->motion.awaits_cutting = false;
    EndIfOver(op);
  }
  for (Outlet<Piece>* outlet : usable) {
    outlets_.Post(*outlet, [this](PieceHandle& piece) -> std::optional<fabric::PostResult> {
      if (MayTake(*piece->op, piece->path())) return Post(*piece);
      Drop(std::move(piece));
      return std::nullopt;
    });
  }
  return !uncut_.empty() || outlets_.has_unposted() || !unprobed_.empty();
}

void Mover::OnKey(const link::Record& record) {
  if (awaiting_keys_.empty()) return line_.Condemn("a key that was not asked for");
  Op& op = *awaiting_keys_.front();
  Op::Motion& motion = op.motion;
  if (record.body.empty()) {
    op.failure.Update(Explain(Refusal::kStaleKey));
    // The stale key explains the failure, so it does not count against the path.
    if (motion.doubted_over != nullptr) motion.doubted_over->flow.failures = 0;
  } else if (const auto key = Key::Unpack(record.body);
             key.ok() && key->region == op.target.key.region) {
    if (fresh_keys_.size() == kMostFreshKeys) fresh_keys_.clear();
    op.target.key = *key;
    if (key->Has(Key::kBoundToEndpoint)) fresh_keys_[key->region] = *key;
    const Rights right = op.kind == Kind::kPut   ? kRemoteWrite
                         : op.kind == Kind::kGet ? kRemoteRead
                                                 : kRemoteAtomic;
    const size_t size = op.kind == Kind::kAtomic ? op.atomic.width : op.bytes().size();
    op.failure.Update(Explain(key->Judge(op.target.address, size, right)));
    if (motion.doubted_over != nullptr && op.failure.ok()) op.failure = VerdictOnRepeating(op);
  } else {
    return line_.Condemn("a malformed key");
  }
  awaiting_keys_.Pop();
  motion.needs_key = false;
  motion.doubted_over = nullptr;
  op.failure.ok() ? Start(op) : owner_.OnMoved(op);
}

void Mover::Fail(const absl::Status& reason) {
  failure_.Update(reason);
  while (!uncut_.empty()) {
    Op& op = *uncut_.Pop();
    op.failure.Update(failure_);
    op.motion.awaits_cutting = false;
    EndIfOver(op);
  }
  outlets_.WithdrawIf([this](PieceHandle& piece) {
    piece->op->failure.Update(failure_);
    Drop(std::move(piece));
    return true;
  });
  for (Piece* piece : std::exchange(unprobed_, {})) {
    piece->op->failure.Update(failure_);
    Drop(outlets_.TakeBack(*piece));
  }
  while (!awaiting_keys_.empty()) EndIfOver(*awaiting_keys_.Pop());
}

void Mover::GiveUpPosted() {
  const Facilities& facilities = means_.facilities;
  if (facilities.rails.front()->can_fence())
    return facilities.link.AbandonHopelessWrites(line_.peer());
  for (const Roster<Piece>& posted : means_.posted) {
    for (const PieceHandle& piece : posted) {
      if (&piece->mover != this || piece->op == nullptr) continue;
      // If the peer recovered, our own polls would go on filling the buffer, so the worker fails.
      if (piece->op->kind == Kind::kGet) {
        return facilities.station.FailSoon(absl::UnavailableError(absl::StrCat(
            "a get from ", line_.peer().name, ", which is lost, cannot be taken back otherwise")));
      }
      Op& op = *std::exchange(piece->op, nullptr);
      op.failure.Update(failure_);
      --op.motion.unfinished_pieces;
      EndIfOver(op);
    }
  }
}

void Mover::OnFenced(Means& means, uint8_t rail) {
  for (Roster<Piece>& posted = means.posted[rail]; posted.size() != 0;) {
    Piece& piece = **posted.begin();
    std::erase(piece.mover.unprobed_, &piece);
    piece.mover.PutInDoubt(piece.mover.outlets_.TakeBack(piece), absl::OkStatus());
  }
}

void Mover::OnCompletion(fabric::Operation& operation, size_t,
                         const fabric::OperationError* error) {
  auto& piece = static_cast<Piece&>(operation);
  Mover& mover = piece.mover;
  if (error != nullptr || piece.op == nullptr) [[unlikely]] {
    return mover.PutInDoubt(mover.outlets_.TakeBack(piece),
                            error != nullptr ? error->status : absl::OkStatus());
  }
  ++mover.pieces_delivered_;
  Op& op = *piece.op;
  if (mover.probe_ != nullptr && op.kind == Kind::kPut && !std::exchange(piece.written, true)) {
    mover.unprobed_.push_back(&piece);
    return mover.owner_.OnMoverHasWork();
  }
  PieceHandle handle = mover.outlets_.TakeBack(piece);
  if (op.fetches) Emit(BytesOf(WordsOf(op).old).first(op.atomic.width), op.bytes().data());
  mover.outlets_.OnDelivered(piece);
  mover.Finish(std::move(handle));
}

bool Mover::Cut(Op& op, const Usable& usable) {
  const std::span<std::byte> bytes = op.bytes();
  while (op.motion.cut != bytes.size() && op.failure.ok()) {
    if (usable.empty()) return false;
    const auto round = outlets_.NextRound(usable, bytes.size() - op.motion.cut);
    if (!round) return false;
    for (size_t i = 0; i < usable.size(); ++i) {
      if (round->shares[i] == 0) continue;
      AddPiece(*usable[i], op, bytes.subspan(op.motion.cut, round->shares[i]));
      op.motion.cut += round->shares[i];
    }
  }
  return true;
}

bool Mover::CutAtomic(Op& op, const Usable& usable) {
  const auto leads_there = [](const link::Path* path) {
    return path->rails.remote == kRailOfAtomics;
  };
  const auto outlet =
      std::ranges::find_if(usable, leads_there, [](auto* each) { return &each->path; });
  if (outlet != usable.end()) {
    WordsOf(op) = {op.atomic.operand, op.atomic.expected, 0};
    AddPiece(**outlet, op, op.words.bytes());
    return true;
  }
  const link::Peer& peer = line_.peer();
  if (peer.loss || std::ranges::any_of(peer.paired, leads_there)) return false;
  // A connection is established as soon as any rail answers, so the first rail may still come up.
  const auto failed = [&](const auto& path) { return path->out() && leads_there(path.get()); };
  if (!peer.search.shortfall_checked && std::ranges::none_of(peer.paths, failed)) return false;
  op.failure = absl::UnavailableError(
      "the atomic was not applied: only the peer's first NIC may do that, and it or ours is out");
  return true;
}

void Mover::AddPiece(Outlet<Piece>& outlet, Op& op, std::span<std::byte> bytes) {
  PieceHandle piece = means_.pieces.Allocate(*this, op, bytes, op.motion.cut);
  if (!piece) return op.failure.Update(means_.pieces.failure());
  ++op.motion.unfinished_pieces;
  ++pieces_;
  Outlets<Piece>::Assign(outlet, std::move(piece), Clock::now());
}

bool Mover::MayTake(Op& op, const link::Path& path) {
  if (!GoesOn(op)) return false;
  const auto [local, remote] = path.rails;
  Key& key = op.target.key;
  const Registration* memory = op.memory();
  if (remote >= key.rails || (memory != nullptr && !memory->ServesOn(local)) ||
      (probe_ != nullptr &&
       (remote >= probe_->rails || !means_.probe->registration->ServesOn(local)))) {
    op.failure = absl::UnavailableError("its memory is not registered with the standby NIC");
    return false;
  }
  const auto current = [epoch = line_.peer().remote[remote].epoch, rail = remote](const Key& of) {
    return !of.Has(Key::kBoundToEndpoint) || of.doors[rail].epoch == epoch;
  };
  if (!current(key)) {
    if (const auto fresh = fresh_keys_.find(key.region); fresh != fresh_keys_.end())
      key = fresh->second;
  }
  op.motion.needs_key = !current(key) || (op.kind == Kind::kAtomic && remote != kRailOfAtomics);
  return !op.motion.needs_key;
}

fabric::PostResult Mover::Post(Piece& piece) {
  const link::Path& path = piece.path();
  const Op& op = *piece.op;
  fabric::Endpoint& endpoint = means_.facilities.rails[path.rails.local]->data();
  const fi_addr_t peer = path.data_route().index();
  const Key& key = op.target.key;
  const Key::Door& door = key.doors[path.rails.remote];
  const fabric::RemoteBuffer remote{door.address + (op.target.address - key.address) + piece.offset,
                                    fabric::RemoteKey{door.key}};
  const Registration* memory = op.memory();
  void* descriptor = memory != nullptr ? memory->DescriptorOn(path.rails.local) : nullptr;
  if (op.kind == Kind::kPut)
    return endpoint.Write({piece.bytes, descriptor}, peer, remote, {}, piece);
  if (op.kind == Kind::kGet) {
    return endpoint.Read({piece.bytes, descriptor}, peer, remote, op.target.address + piece.offset,
                         piece);
  }
  return endpoint.Atomic({op.atomic.kind, op.atomic.width, op.fetches, WordsOf(op), descriptor},
                         peer, remote, piece);
}

bool Mover::Probe(Piece& piece) {
  const auto [local, remote] = piece.path().rails;
  // The peer has reset its endpoint without waiting for this stripe, so no read can confirm it.
  if (const link::Epoch now = line_.peer().remote[remote].epoch;
      now != piece.epoch && now != After(piece.epoch)) {
    PutInDoubt(outlets_.TakeBack(piece), absl::OkStatus());
    return true;
  }
  link::RetryPacer& pacer = piece.outlet->pacer;
  if (!pacer.AllowsNow()) return false;
  fabric::Endpoint& endpoint = means_.facilities.rails[local]->data();
  const Key::Door& door = probe_->doors[remote];
  const Region& sink = *means_.probe;
  const fabric::PostResult result = endpoint.Read(
      {sink.bytes.subspan(kProbeSize, kProbeSize), sink.registration->DescriptorOn(local)},
      piece.posted_route().index(), {door.address, fabric::RemoteKey{door.key}}, piece);
  if (result.posted()) {
    pacer.Accepted();
  } else if (result.busy()) {
    pacer.Refused(Clock::now());
  } else {
    PutInDoubt(outlets_.TakeBack(piece), endpoint.Error(Piece::kCall, result));
  }
  return !result.busy();
}

void Mover::PutInDoubt(PieceHandle piece, const absl::Status& error) {
  if (piece->op == nullptr) return Drop(std::move(piece));
  outlets_.NoteDoubt(*piece, error);
  Op& op = *piece->op;
  Op::Motion& motion = op.motion;
  link::Path& path = piece->path();
  // A read that was cancelled by closing our own endpoint needs no reset at the peer.
  const bool may_land = op.kind != Kind::kGet || !error.ok();
  if (may_land && failure_.ok() && means_.facilities.rails[path.rails.local]->can_fence()) {
    means_.facilities.link.DoubtWrite(line_.peer(), path, piece->epoch, error);
  }
  if (motion.doubted_over == nullptr) {
    motion.attempts.NoteDoubt(piece->turn, piece->given_at, Clock::now());
  }
  if (!error.ok()) motion.last_error = error;
  motion.doubted_over = &path;
  motion.needs_key = true;
  Drop(std::move(piece));
}

absl::Status Mover::VerdictOnRepeating(Op& op) {
  Op::Motion& motion = op.motion;
  const std::string_view cause =
      motion.last_error.ok() ? "it did not end" : motion.last_error.message();
  if (op.kind == Kind::kAtomic) {
    return absl::UnavailableError(
        absl::StrCat("the atomic may or may not have been applied, and is not repeated: ", cause));
  }
  const Facilities& facilities = means_.facilities;
  const Duration limit = facilities.settings.peer_timeout;
  const bool patient = !outlets_.retries().RunOut(motion.attempts, limit, Clock::now());
  if (patient && facilities.rails.front()->can_fence()) return absl::OkStatus();
  return absl::UnavailableError(
      absl::StrCat("the peer answers, but the transfer has failed: ", cause));
}

void Mover::Drop(PieceHandle piece) {
  Outlets<Piece>::OnWithdrawn(*piece);
  Finish(std::move(piece));
}

void Mover::Finish(PieceHandle piece) {
  Op* op = piece->op;
  means_.pieces.Release(std::move(piece));
  --pieces_;
  if (op == nullptr) return;
  --op->motion.unfinished_pieces;
  EndIfOver(*op);
}

void Mover::EndIfOver(Op& op) {
  const Op::Motion& motion = op.motion;
  if (motion.unfinished_pieces != 0 || motion.awaits_cutting) return;
  if (motion.needs_key && failure_.ok()) return AskForKey(op, Haste::kNone);
  if (motion.needs_key) op.failure.Update(failure_);
  owner_.OnMoved(op);
}

}  // namespace weft::onesided
