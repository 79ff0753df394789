#include "protocols/rdma/rndv_writer.h"

#include <algorithm>
#include <utility>

#include "core/crc32c.h"

namespace weft::rdma {
namespace {

uint32_t OffsetOf(const RndvWriter::Stripe& stripe) {
  return static_cast<uint32_t>(stripe.bytes.data() - stripe.rndv.bytes.data());
}

void StopStriping(RndvSend& rndv) {
  rndv.unstriped = {};
  rndv.to_retry.clear();
}

// Makes the next range of `to_retry` the one to stripe. Returns false if there is none.
bool NextRetryRange(RndvSend& rndv) {
  if (rndv.to_retry.empty()) return false;
  rndv.unstriped = rndv.to_retry.back();
  rndv.to_retry.pop_back();
  return true;
}

}  // namespace

bool RndvWriter::Shared::has_writes_in_flight() const {
  return unconfirmed_sends != 0 ||
         std::ranges::any_of(posted, [](const auto& inflight) { return inflight.size() != 0; });
}

bool RndvWriter::Progress() {
  const UsableQueues usable = scheduler_.SelectQueues();
  while (!to_stripe_.empty() && !usable.empty() && StripeNextBatch(usable)) {
  }
  for (PathQueue<Stripe>* path_queue : usable) {
    scheduler_.Post(*path_queue, [this](StripeHandle& stripe) { return Post(*stripe); });
  }
  return !to_stripe_.empty() || scheduler_.has_unposted();
}

void RndvWriter::OnWriteStatus(RndvSend& rndv, const WriteStatus& write_status) {
  --shared_.unconfirmed_sends;
  rndv.awaits_status = false;
  rndv.to_retry = std::exchange(rndv.unconfirmed, {});
  rndv.needs_fin = write_status.finished == 0;
  rndv.immediates_delivered =
      rndv.needs_fin ? write_status.immediates_seen : rndv.immediates_posted;
  if (rndv.needs_fin && rndv.failure.ok()) CountFailedAttempt(rndv);
  if (!rndv.needs_fin || !rndv.failure.ok()) StopStriping(rndv);
  if (!NextRetryRange(rndv)) return CompleteIfDone(rndv);
  // The retry goes to the front of the queue, as later messages may be waiting for it.
  to_stripe_.Push(&rndv);
  for (size_t i = to_stripe_.size() - 1; i != 0; --i) std::swap(to_stripe_[i], to_stripe_[i - 1]);
}

void RndvWriter::CountFailedAttempt(RndvSend& rndv) {
  const WorkerResources& resources = shared_.resources;
  const Settings& settings = resources.settings;
  const bool no_timeout = settings.peer_timeout == Duration::zero();
  const Duration limit = no_timeout ? settings.stall_warning : settings.peer_timeout;
  if (!scheduler_.retry_policy().Exhausted(rndv.attempts, limit, Clock::now())) return;
  const std::string text =
      absl::StrCat("it answers, but writes to it have failed for ", FormatDuration(limit), ": ",
                   peer_.last_error.ok() ? "they did not end" : peer_.last_error.message());
  if (!no_timeout) {
    rndv.failure = resources.control_plane.FailPeer(peer_, absl::UnavailableError(text)).status;
  } else if (resources.log.IsFirstOccurrence(absl::StrCat("writes fail to ", peer_.name))) {
    resources.log.WarnToStderr(
        absl::StrCat(peer_.name, " over ", resources.device_name, ": ", text));
  }
}

void RndvWriter::Cancel(const RndvSend::Owner& owner, const absl::Status& reason) {
  to_stripe_.EraseIf([&](RndvSend* rndv) {
    if (&rndv->owner != &owner) return false;
    rndv->failure.Update(reason);
    StopStriping(*rndv);
    CompleteIfDone(*rndv);
    return true;
  });
  scheduler_.WithdrawIf([&](StripeHandle& stripe) {
    if (&stripe->rndv.owner != &owner) return false;
    DropStripe(std::move(stripe), reason);
    return true;
  });
}

void RndvWriter::OnEndpointReset(Shared& shared, uint8_t rail) {
  for (InflightSet<Stripe>& posted = shared.posted[rail]; posted.size() != 0;) {
    Stripe& stripe = **posted.begin();
    stripe.writer.MarkUnconfirmed(stripe.writer.scheduler_.RemovePosted(stripe), absl::OkStatus());
  }
}

void RndvWriter::OnEndpointsClosed(Shared& shared, const absl::Status& reason) {
  for (InflightSet<Stripe>& posted : shared.posted) {
    while (posted.size() != 0) {
      Stripe& stripe = **posted.begin();
      stripe.writer.DropStripe(stripe.writer.scheduler_.RemovePosted(stripe), reason);
    }
  }
}

void RndvWriter::OnCompletion(fabric::OpContext& context, size_t, const fabric::OpError* error) {
  auto& stripe = static_cast<Stripe&>(context);
  RndvWriter& writer = stripe.writer;
  StripeHandle handle = writer.scheduler_.RemovePosted(stripe);
  if (error != nullptr) [[unlikely]] {
    return writer.MarkUnconfirmed(std::move(handle), error->status);
  }
  writer.scheduler_.OnDelivered(stripe);
  RndvSend& rndv = stripe.rndv;
  if (stripe.immediate) ++rndv.immediates_delivered;
  rndv.delivered_rails |= control::RailBit(stripe.path().rails.remote);
  if ((rndv.features & kChecksumFeature) != 0) {
    rndv.owner.OnStripeDelivered(rndv, {.rail = stripe.path().rails.remote,
                                        .offset = OffsetOf(stripe),
                                        .size = static_cast<uint32_t>(stripe.bytes.size()),
                                        .crc = stripe.crc});
  }
  writer.ReleaseStripe(std::move(handle));
}

bool RndvWriter::StripeNextBatch(const UsableQueues& usable) {
  RndvSend& rndv = *to_stripe_.front();
  const auto batch = scheduler_.NextBatch(usable, rndv.unstriped.size());
  if (!batch) return false;
  const control::StripeSizes& stripe_sizes = batch->stripe_sizes;
  const std::optional<Immediate> immediate = ImmediateFor(rndv, batch->size, stripe_sizes);
  const Instant now = Clock::now();
  for (size_t i = 0; i < usable.size(); ++i) {
    if (stripe_sizes[i] != 0) AddStripe(*usable[i], rndv, stripe_sizes[i], immediate, now);
  }
  if (rndv.unstriped.empty() && !NextRetryRange(rndv)) CompleteIfDone(*to_stripe_.Pop());
  return true;
}

std::optional<Immediate> RndvWriter::ImmediateFor(RndvSend& rndv, size_t size,
                                                  const control::StripeSizes& stripe_sizes) const {
  if (rndv.cts.recv_id == RecvId::kNone) return std::nullopt;
  // No FIN is needed if the whole message is striped in one batch, as the stripe count is then
  // known.
  if (size == rndv.bytes.size() && rndv.attempts.failed == 0 &&
      (rndv.features & kChecksumFeature) == 0) {
    rndv.needs_fin = false;
    const auto stripes = std::ssize(stripe_sizes) - std::ranges::count(stripe_sizes, 0);
    return Immediate{rndv.cts.recv_id, static_cast<uint32_t>(stripes), 0};
  }
  if (shared_.resources.rails.front()->nic().profile.delivery_complete) return std::nullopt;
  // The FIN uses another endpoint and could overtake the writes, so the receiver counts immediates.
  return Immediate{rndv.cts.recv_id, 0, 0};
}

void RndvWriter::AddStripe(PathQueue<Stripe>& path_queue, RndvSend& rndv, size_t size,
                           std::optional<Immediate> immediate, Instant now) {
  if (immediate && (rndv.features & kWideImmediateFeature) != 0) {
    immediate->length = static_cast<uint32_t>(size);
  }
  StripeHandle stripe =
      shared_.stripes.Allocate(*this, rndv, rndv.unstriped.first(size),
                               immediate ? std::optional(immediate->Encode()) : std::nullopt);
  rndv.unstriped = rndv.unstriped.subspan(size);
  if (!stripe) return rndv.failure.Update(shared_.stripes.growth_failure());
  ++rndv.unfinished_stripes;
  StripeScheduler<Stripe>::Assign(path_queue, std::move(stripe), now);
}

fabric::PostResult RndvWriter::Post(Stripe& stripe) {
  const control::Path& path = stripe.path();
  RndvSend& rndv = stripe.rndv;
  const RemoteIov& iov = rndv.cts.iovs[path.rails.remote];
  if (iov.address == kNoAddress || !rndv.mr_handle.IsUsableOn(path.rails.local)) {
    return fabric::PostResult(-FI_ENOKEY);
  }
  const fabric::PostResult result = shared_.resources.rails[path.rails.local]->Write(
      {stripe.bytes, rndv.mr_handle.DescriptorOn(path.rails.local)}, path.data_av_entry().fi_addr(),
      {iov.address + OffsetOf(stripe), fabric::RemoteKey{iov.key}}, stripe.immediate, stripe);
  if (!result.posted()) return result;
  if (stripe.immediate) ++rndv.immediates_posted;
  if ((rndv.features & kChecksumFeature) != 0) stripe.crc = Crc32c(stripe.bytes);
  return result;
}

void RndvWriter::MarkUnconfirmed(StripeHandle stripe, const absl::Status& error) {
  control::ControlPlane& control_plane = shared_.resources.control_plane;
  control::Path& path = stripe->path();
  if (!shared_.resources.rails[path.rails.local]->can_reset_endpoint())
    control_plane.FailPeer(peer_, error);
  scheduler_.OnUnconfirmed(*stripe, error);
  if (peer_.failure) return DropStripe(std::move(stripe), peer_.failure->status);
  control_plane.OnUnconfirmedWrite(peer_, path, stripe->epoch, error);
  RndvSend& rndv = stripe->rndv;
  if (rndv.unconfirmed.empty()) {
    ++shared_.unconfirmed_sends;
    rndv.attempts.OnUnconfirmed(stripe->generation, stripe->assigned_at, Clock::now());
  }
  rndv.unconfirmed.push_back(stripe->bytes);
  DropStripe(std::move(stripe), absl::OkStatus());
}

void RndvWriter::DropStripe(StripeHandle stripe, const absl::Status& reason) {
  StripeScheduler<Stripe>::OnWithdrawn(*stripe);
  stripe->rndv.failure.Update(reason);
  ReleaseStripe(std::move(stripe));
}

void RndvWriter::ReleaseStripe(StripeHandle stripe) {
  RndvSend& rndv = stripe->rndv;
  shared_.stripes.Release(std::move(stripe));
  --rndv.unfinished_stripes;
  CompleteIfDone(rndv);
}

void RndvWriter::CompleteIfDone(RndvSend& rndv) {
  if (rndv.unfinished_stripes != 0 || !rndv.unstriped.empty()) return;
  if (rndv.unconfirmed.empty()) return rndv.owner.OnRndvDone(rndv);
  rndv.awaits_status = true;
  rndv.owner.OnRndvUnconfirmed(rndv);
}

}  // namespace weft::rdma
