#include "protocols/onesided/rma_initiator.h"

#include <algorithm>
#include <utility>

#include "protocols/base/worker.h"

namespace weft::onesided {
namespace {

using Kind = Op::Kind;

constexpr size_t kMaxCachedRkeys = 1024;
constexpr size_t kReadbackSize = 8;
// Atomics of different NICs are not atomic against each other, so all go to the peer's first NIC.
constexpr uint8_t kAtomicRail = 0;

fabric::AtomicArgs::Words& WordsOf(const Op& op) {
  return *reinterpret_cast<fabric::AtomicArgs::Words*>(op.atomic_words.bytes().data());
}

bool CanProceed(const Op& op) { return op.failure.ok() && !op.rma_state.needs_rkey; }

}  // namespace

bool RmaInitiator::Shared::any_posted() const {
  return std::ranges::any_of(posted, [](const auto& inflight) { return inflight.size() != 0; });
}

absl::Status RmaInitiator::SetConnParams(std::span<const std::byte> conn_params) {
  if (shared_.readback_region == nullptr) return absl::OkStatus();
  const absl::StatusOr<Rkey> rkey = Rkey::Unpack(conn_params);
  if (!rkey.ok()) return MalformedReplyError();
  peer_readback_rkey_ = std::make_unique<Rkey>(*rkey);
  return absl::OkStatus();
}

void RmaInitiator::Add(Op& op) {
  shared_.resources.control_plane.Monitor(records_.peer());
  if (!shared_.resources.rails.front()->nic().profile.ignores_bad_keys) return Start(op);
  op.rma_state.needs_rkey = true;
  QueryRkey(op, SendUrgency::kFirst);
}

void RmaInitiator::QueryRkey(Op& op, SendUrgency urgency) {
  awaiting_rkeys_.Push(&op);
  records_.Send(control::RecordType::kRkeyQuery, static_cast<uint64_t>(op.target.rkey.region), {},
                {}, urgency);
}

void RmaInitiator::Start(Op& op) {
  op.rma_state.striped_bytes = 0;
  op.rma_state.awaits_striping = true;
  to_stripe_.Push(&op);
  owner_.OnRmaHasWork();
}

bool RmaInitiator::Progress() {
  std::erase_if(awaiting_readback_, [this](Stripe* stripe) { return PostReadback(*stripe); });
  if (to_stripe_.empty() && !scheduler_.has_unposted()) return !awaiting_readback_.empty();
  const UsableQueues usable = scheduler_.SelectQueues();
  while (!to_stripe_.empty()) {
    Op& op = *to_stripe_.front();
    if (CanProceed(op) &&
        !(op.kind == Kind::kAtomic ? QueueAtomic(op, usable) : StripeTransfer(op, usable)))
      break;
    to_stripe_.Pop()->rma_state.awaits_striping = false;
    CompleteIfDone(op);
  }
  for (PathQueue<Stripe>* path_queue : usable) {
    scheduler_.Post(*path_queue, [this](StripeHandle& stripe) -> std::optional<fabric::PostResult> {
      if (CanUsePath(*stripe->op, stripe->path())) return Post(*stripe);
      DropStripe(std::move(stripe));
      return std::nullopt;
    });
  }
  return !to_stripe_.empty() || scheduler_.has_unposted() || !awaiting_readback_.empty();
}

void RmaInitiator::OnRkeyReply(const control::Record& record) {
  if (awaiting_rkeys_.empty()) return records_.FailPeer("a key that was not asked for");
  Op& op = *awaiting_rkeys_.front();
  Op::RmaState& state = op.rma_state;
  if (record.body.empty()) {
    op.failure.Update(AccessErrorToStatus(AccessError::kStaleKey));
    // The stale key explains the failure, so it does not count against the path.
    if (state.unconfirmed_path != nullptr) state.unconfirmed_path->write_stats.failures = 0;
  } else if (const auto rkey = Rkey::Unpack(record.body);
             rkey.ok() && rkey->region == op.target.rkey.region) {
    if (rkey_cache_.size() == kMaxCachedRkeys) rkey_cache_.clear();
    op.target.rkey = *rkey;
    if (rkey->HasFlag(Rkey::kBoundToEndpoint)) rkey_cache_[rkey->region] = *rkey;
    const AccessFlags access = op.kind == Kind::kPut   ? kRemoteWrite
                               : op.kind == Kind::kGet ? kRemoteRead
                                                       : kRemoteAtomic;
    const size_t size = op.kind == Kind::kAtomic ? op.atomic.width : op.bytes().size();
    op.failure.Update(AccessErrorToStatus(rkey->CheckAccess(op.target.address, size, access)));
    if (state.unconfirmed_path != nullptr && op.failure.ok()) op.failure = CheckRetry(op);
  } else {
    return records_.FailPeer("a malformed key");
  }
  awaiting_rkeys_.Pop();
  state.needs_rkey = false;
  state.unconfirmed_path = nullptr;
  op.failure.ok() ? Start(op) : owner_.OnRmaDone(op);
}

void RmaInitiator::Fail(const absl::Status& reason) {
  failure_.Update(reason);
  while (!to_stripe_.empty()) {
    Op& op = *to_stripe_.Pop();
    op.failure.Update(failure_);
    op.rma_state.awaits_striping = false;
    CompleteIfDone(op);
  }
  scheduler_.WithdrawIf([this](StripeHandle& stripe) {
    stripe->op->failure.Update(failure_);
    DropStripe(std::move(stripe));
    return true;
  });
  for (Stripe* stripe : std::exchange(awaiting_readback_, {})) {
    stripe->op->failure.Update(failure_);
    DropStripe(scheduler_.RemovePosted(*stripe));
  }
  while (!awaiting_rkeys_.empty()) CompleteIfDone(*awaiting_rkeys_.Pop());
}

void RmaInitiator::AbandonPosted() {
  const WorkerResources& resources = shared_.resources;
  if (resources.rails.front()->can_reset_endpoint())
    return resources.control_plane.AbandonStuckWrites(records_.peer());
  for (const InflightSet<Stripe>& posted : shared_.posted) {
    for (const StripeHandle& stripe : posted) {
      if (&stripe->initiator != this || stripe->op == nullptr) continue;
      // If the peer recovered, our own polls would go on filling the buffer, so the worker fails.
      if (stripe->op->kind == Kind::kGet) {
        return resources.worker.FailOnNextPoll(
            absl::UnavailableError(absl::StrCat("a get from ", records_.peer().name,
                                                ", which is lost, cannot be cancelled otherwise")));
      }
      Op& op = *std::exchange(stripe->op, nullptr);
      op.failure.Update(failure_);
      --op.rma_state.unfinished_stripes;
      CompleteIfDone(op);
    }
  }
}

void RmaInitiator::OnEndpointReset(Shared& shared, uint8_t rail) {
  for (InflightSet<Stripe>& posted = shared.posted[rail]; posted.size() != 0;) {
    Stripe& stripe = **posted.begin();
    std::erase(stripe.initiator.awaiting_readback_, &stripe);
    stripe.initiator.MarkUnconfirmed(stripe.initiator.scheduler_.RemovePosted(stripe),
                                     absl::OkStatus());
  }
}

void RmaInitiator::OnCompletion(fabric::OpContext& context, size_t, const fabric::OpError* error) {
  auto& stripe = static_cast<Stripe&>(context);
  RmaInitiator& initiator = stripe.initiator;
  if (error != nullptr || stripe.op == nullptr) [[unlikely]] {
    return initiator.MarkUnconfirmed(initiator.scheduler_.RemovePosted(stripe),
                                     error != nullptr ? error->status : absl::OkStatus());
  }
  ++initiator.stripes_delivered_;
  Op& op = *stripe.op;
  if (initiator.peer_readback_rkey_ != nullptr && op.kind == Kind::kPut &&
      !std::exchange(stripe.write_completed, true)) {
    initiator.awaiting_readback_.push_back(&stripe);
    return initiator.owner_.OnRmaHasWork();
  }
  StripeHandle handle = initiator.scheduler_.RemovePosted(stripe);
  if (op.fetches) WriteBytes(BytesOf(WordsOf(op).old).first(op.atomic.width), op.bytes().data());
  initiator.scheduler_.OnDelivered(stripe);
  initiator.ReleaseStripe(std::move(handle));
}

bool RmaInitiator::StripeTransfer(Op& op, const UsableQueues& usable) {
  const std::span<std::byte> bytes = op.bytes();
  while (op.rma_state.striped_bytes != bytes.size() && op.failure.ok()) {
    if (usable.empty()) return false;
    const auto batch = scheduler_.NextBatch(usable, bytes.size() - op.rma_state.striped_bytes);
    if (!batch) return false;
    for (size_t i = 0; i < usable.size(); ++i) {
      if (batch->stripe_sizes[i] == 0) continue;
      AddStripe(*usable[i], op, bytes.subspan(op.rma_state.striped_bytes, batch->stripe_sizes[i]));
      op.rma_state.striped_bytes += batch->stripe_sizes[i];
    }
  }
  return true;
}

bool RmaInitiator::QueueAtomic(Op& op, const UsableQueues& usable) {
  const auto reaches_atomic_rail = [](const control::Path* path) {
    return path->rails.remote == kAtomicRail;
  };
  const auto path_queue =
      std::ranges::find_if(usable, reaches_atomic_rail, [](auto* each) { return &each->path; });
  if (path_queue != usable.end()) {
    WordsOf(op) = {op.atomic.operand, op.atomic.expected, 0};
    AddStripe(**path_queue, op, op.atomic_words.bytes());
    return true;
  }
  const control::Peer& peer = records_.peer();
  if (peer.failure || std::ranges::any_of(peer.active_paths, reaches_atomic_rail)) return false;
  // A connection is established as soon as any rail answers, so the first rail may still come up.
  const auto failed = [&](const auto& path) {
    return path->down() && reaches_atomic_rail(path.get());
  };
  if (!peer.probe_state.discovery_done && std::ranges::none_of(peer.paths, failed)) return false;
  op.failure = absl::UnavailableError(
      "the atomic was not applied: only the peer's first NIC may do that, and the path to it is "
      "down");
  return true;
}

void RmaInitiator::AddStripe(PathQueue<Stripe>& path_queue, Op& op, std::span<std::byte> bytes) {
  StripeHandle stripe = shared_.stripes.Allocate(*this, op, bytes, op.rma_state.striped_bytes);
  if (!stripe) return op.failure.Update(shared_.stripes.growth_failure());
  ++op.rma_state.unfinished_stripes;
  ++stripe_count_;
  StripeScheduler<Stripe>::Assign(path_queue, std::move(stripe), Clock::now());
}

bool RmaInitiator::CanUsePath(Op& op, const control::Path& path) {
  if (!CanProceed(op)) return false;
  const auto [local, remote] = path.rails;
  Rkey& rkey = op.target.rkey;
  const MrHandle* mr_handle = op.mr_handle();
  if (remote >= rkey.rails || (mr_handle != nullptr && !mr_handle->IsUsableOn(local)) ||
      (peer_readback_rkey_ != nullptr &&
       (remote >= peer_readback_rkey_->rails ||
        !shared_.readback_region->mr_handle->IsUsableOn(local)))) {
    op.failure = absl::UnavailableError("its memory is not registered with the standby NIC");
    return false;
  }
  const auto is_current = [epoch = records_.peer().remote[remote].epoch,
                           rail = remote](const Rkey& candidate) {
    return !candidate.HasFlag(Rkey::kBoundToEndpoint) || candidate.rail_keys[rail].epoch == epoch;
  };
  if (!is_current(rkey)) {
    if (const auto cached = rkey_cache_.find(rkey.region); cached != rkey_cache_.end())
      rkey = cached->second;
  }
  op.rma_state.needs_rkey =
      !is_current(rkey) || (op.kind == Kind::kAtomic && remote != kAtomicRail);
  return !op.rma_state.needs_rkey;
}

fabric::PostResult RmaInitiator::Post(Stripe& stripe) {
  const control::Path& path = stripe.path();
  const Op& op = *stripe.op;
  fabric::Endpoint& endpoint = shared_.resources.rails[path.rails.local]->data();
  const fi_addr_t peer = path.data_av_entry().fi_addr();
  const Rkey& rkey = op.target.rkey;
  const Rkey::RailKey& rail_key = rkey.rail_keys[path.rails.remote];
  const fabric::RemoteBuffer remote{
      rail_key.address + (op.target.address - rkey.address) + stripe.offset,
      fabric::RemoteKey{rail_key.key}};
  const MrHandle* mr_handle = op.mr_handle();
  void* descriptor = mr_handle != nullptr ? mr_handle->DescriptorOn(path.rails.local) : nullptr;
  if (op.kind == Kind::kPut)
    return endpoint.Write({stripe.bytes, descriptor}, peer, remote, {}, stripe);
  if (op.kind == Kind::kGet) {
    return endpoint.Read({stripe.bytes, descriptor}, peer, remote,
                         op.target.address + stripe.offset, stripe);
  }
  return endpoint.Atomic({op.atomic.kind, op.atomic.width, op.fetches, WordsOf(op), descriptor},
                         peer, remote, stripe);
}

bool RmaInitiator::PostReadback(Stripe& stripe) {
  const auto [local, remote] = stripe.path().rails;
  // The peer has reset its endpoint without waiting for this stripe, so no read can confirm it.
  if (const control::Epoch now = records_.peer().remote[remote].epoch;
      now != stripe.epoch && now != NextEpoch(stripe.epoch)) {
    MarkUnconfirmed(scheduler_.RemovePosted(stripe), absl::OkStatus());
    return true;
  }
  control::PostBackoff& backoff = stripe.queue->backoff;
  if (!backoff.AllowsNow()) return false;
  fabric::Endpoint& endpoint = shared_.resources.rails[local]->data();
  const Rkey::RailKey& rail_key = peer_readback_rkey_->rail_keys[remote];
  const Region& sink = *shared_.readback_region;
  const fabric::PostResult result = endpoint.Read(
      {sink.bytes.subspan(kReadbackSize, kReadbackSize), sink.mr_handle->DescriptorOn(local)},
      stripe.posted_av_entry().fi_addr(), {rail_key.address, fabric::RemoteKey{rail_key.key}},
      stripe);
  if (result.posted()) {
    backoff.OnAccepted();
  } else if (result.busy()) {
    backoff.OnRefused(Clock::now());
  } else {
    MarkUnconfirmed(scheduler_.RemovePosted(stripe), endpoint.Error(Stripe::kCall, result));
  }
  return !result.busy();
}

void RmaInitiator::MarkUnconfirmed(StripeHandle stripe, const absl::Status& error) {
  if (stripe->op == nullptr) return DropStripe(std::move(stripe));
  scheduler_.OnUnconfirmed(*stripe, error);
  Op& op = *stripe->op;
  Op::RmaState& state = op.rma_state;
  control::Path& path = stripe->path();
  // A read that was cancelled by closing our own endpoint needs no reset at the peer.
  const bool may_land = op.kind != Kind::kGet || !error.ok();
  if (may_land && failure_.ok() &&
      shared_.resources.rails[path.rails.local]->can_reset_endpoint()) {
    shared_.resources.control_plane.OnUnconfirmedWrite(records_.peer(), path, stripe->epoch, error);
  }
  if (state.unconfirmed_path == nullptr) {
    state.attempts.OnUnconfirmed(stripe->generation, stripe->assigned_at, Clock::now());
  }
  if (!error.ok()) state.last_error = error;
  state.unconfirmed_path = &path;
  state.needs_rkey = true;
  DropStripe(std::move(stripe));
}

absl::Status RmaInitiator::CheckRetry(Op& op) {
  Op::RmaState& state = op.rma_state;
  const std::string_view cause =
      state.last_error.ok() ? "it did not end" : state.last_error.message();
  if (op.kind == Kind::kAtomic) {
    return absl::UnavailableError(
        absl::StrCat("the atomic may or may not have been applied, and is not repeated: ", cause));
  }
  const WorkerResources& resources = shared_.resources;
  const Duration limit = resources.settings.peer_timeout;
  const bool may_retry = !scheduler_.retry_policy().Exhausted(state.attempts, limit, Clock::now());
  if (may_retry && resources.rails.front()->can_reset_endpoint()) return absl::OkStatus();
  return absl::UnavailableError(
      absl::StrCat("the peer answers, but the transfer has failed: ", cause));
}

void RmaInitiator::DropStripe(StripeHandle stripe) {
  StripeScheduler<Stripe>::OnWithdrawn(*stripe);
  ReleaseStripe(std::move(stripe));
}

void RmaInitiator::ReleaseStripe(StripeHandle stripe) {
  Op* op = stripe->op;
  shared_.stripes.Release(std::move(stripe));
  --stripe_count_;
  if (op == nullptr) return;
  --op->rma_state.unfinished_stripes;
  CompleteIfDone(*op);
}

void RmaInitiator::CompleteIfDone(Op& op) {
  const Op::RmaState& state = op.rma_state;
  if (state.unfinished_stripes != 0 || state.awaits_striping) return;
  if (state.needs_rkey && failure_.ok()) return QueryRkey(op, SendUrgency::kDeferred);
  if (state.needs_rkey) op.failure.Update(failure_);
  owner_.OnRmaDone(op);
}

}  // namespace weft::onesided
