#include "nccl_api/gin/team.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/memory/memory.h"
#include "core/hash.h"

namespace weft::gin {
namespace {

// The same time for which a close waits for a peer.
constexpr Duration kDrainTimeout = std::chrono::seconds(2);

std::string ToContribution(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

absl::StatusOr<std::vector<onesided::Rkey>> UnpackRkeys(
    const absl::StatusOr<AllGather::Contributions>& contributions) {
  WEFT_RETURN_IF_ERROR(contributions.status());
  std::vector<onesided::Rkey> rkeys;
  for (const std::string& contribution : *contributions) {
    WEFT_ASSIGN_OR_RETURN(const auto rkey,
                          onesided::Rkey::Unpack(std::as_bytes(std::span(contribution))));
    rkeys.push_back(rkey);
  }
  return rkeys;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Team>> Team::Open(const std::shared_ptr<Runtime>& runtime,
                                                 int device, int traffic_class) {
  auto team =
      absl::WrapUnique(new Team(runtime->resources().settings, runtime->log(), traffic_class));
  const auto on_lost = [](const onesided::Callback::Args& result) {
    static_cast<Team*>(result.opaque[0])->OnPeerLost(result.peer, result.status);
  };
  const onesided::Transport::Options options{.device = device,
                                             .traffic_class = traffic_class,
                                             .max_operations = SIZE_MAX,
                                             .on_peer_lost = {on_lost, {team.get()}}};
  WEFT_ASSIGN_OR_RETURN(team->transport_, onesided::Transport::Open(runtime, options));
  return team;
}

// Closing the transport runs callbacks, so it must precede the destruction of any member.
Team::~Team() {
  if (transport_ != nullptr) failed() ? transport_->Abort() : transport_->Close();
}

absl::Status Team::Connect(std::span<const onesided::WorkerAddress> addresses, int rank) {
  if (rank < 0 || rank >= std::ssize(addresses)) {
    return absl::InvalidArgumentError(
        absl::StrCat("there is no rank ", rank, " among ", addresses.size()));
  }
  if (addresses[static_cast<size_t>(rank)] != address()) {
    return absl::InvalidArgumentError(
        absl::StrCat("the handle of rank ", rank, " is not that of this listener"));
  }
  WEFT_ASSIGN_OR_RETURN(peers_, transport_->AddPeers(addresses));
  if (absl::flat_hash_set<onesided::Peer*>(peers_.begin(), peers_.end()).size() != peers_.size()) {
    return absl::InvalidArgumentError("two ranks have the same handle");
  }
  {
    const auto local = static_cast<uint32_t>(rank);
    LockGuard guard(lock_);
    all_gather_ = std::make_unique<AllGather>(*transport_, peers_, local,
                                              StableHash(std::as_bytes(addresses)),
                                              settings_.stall_warning, log_);
    requests_ = std::make_unique<RequestTable>(*transport_, peers_, local, windows_, log_);
  }
  return RunAllGather(CollectiveOp::kConnect, std::string()).status();
}

absl::Status Team::AddContexts(const absl::StatusOr<int>& count, int traffic_class) {
  absl::StatusOr<std::string> contribution = absl::InvalidArgumentError("there must be a context");
  if (!count.ok()) contribution = count.status();
  if (count.ok() && *count > 0) contribution = absl::StrCat(*count);
  WEFT_ASSIGN_OR_RETURN(const AllGather::Contributions counts,
                        RunAllGather(CollectiveOp::kContext, contribution));
  const auto other =
      std::ranges::find_if(counts, [&](auto& each) { return each != *contribution; });
  if (other != counts.end()) {
    return absl::FailedPreconditionError(absl::StrCat("rank ", other - counts.begin(), " asks for ",
                                                      Printable(*other), " contexts, not ",
                                                      *count));
  }
  context_count_ = std::max(context_count_.load(), *count);
  ++context_refs_;
  if (traffic_class >= 0 && traffic_class != traffic_class_) {
    log_.WarnOnce(
        absl::StrCat("the traffic class ", traffic_class,
                     " of a one-sided context has no effect; the communicator's is used"));
  }
  return absl::OkStatus();
}

void Team::ReleaseContexts() {
  const bool last = --context_refs_ <= 0;
  const Instant deadline = Clock::now() + kDrainTimeout;
  std::optional<uint64_t> max_serial;
  for (Backoff backoff;; backoff.Wait()) {
    LockGuard guard(lock_);
    if (!max_serial) max_serial = requests_->last_serial();
    requests_->Progress();
    if (!requests_->HasInflightUpTo(*max_serial)) return;
    if (Clock::now() < deadline) continue;
    if (last) AbortTransport();
    return;
  }
}

absl::Status Team::CheckContext(int index) const {
  const int count = context_count_.load(std::memory_order_relaxed);
  if (index >= 0 && index < count) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("there is no context ", index, " among ", count));
}

absl::StatusOr<WindowId> Team::Register(const absl::StatusOr<WindowMemory>& memory) {
  const absl::StatusOr<onesided::Region*> local =
      memory.ok() ? RegisterLocal(*memory) : memory.status();
  auto rkeys = UnpackRkeys(
      local.ok() ? RunAllGather(CollectiveOp::kRegister, ToContribution((*local)->rkey.packed()))
                 : RunAllGather(CollectiveOp::kRegister, local.status()));
  if (!rkeys.ok()) {
    if (local.ok()) transport_->Deregister(*local).IgnoreError();
    return rkeys.status();
  }
  auto window = std::make_unique<Window>();
  window->region = *local;
  window->rkeys = *std::move(rkeys);
  LockGuard guard(lock_);
  return windows_.Add(std::move(window));
}

absl::Status Team::Deregister(WindowId id) {
  const Instant deadline = Clock::now() + kDrainTimeout;
  onesided::Region* region = nullptr;
  for (Backoff backoff; region == nullptr; backoff.Wait()) {
    LockGuard guard(lock_);
    WEFT_ASSIGN_OR_RETURN(const Window* window, windows_.Find(id));
    if (window->inflight != 0) requests_->Progress();
    if (window->inflight == 0) {
      region = window->region;
      windows_.Remove(id);
    } else if (Clock::now() >= deadline) {
      AbortTransport();
    }
  }
  return transport_->Deregister(region);
}

absl::StatusOr<RequestId> Team::Start(const Transfer& transfer) {
  LockGuard guard(lock_);
  return requests_->Start(transfer);
}

std::optional<RequestId> Team::StartFlush() {
  LockGuard guard(lock_);
  return requests_->StartFlush();
}

absl::StatusOr<TestResult> Team::Test(RequestId id) {
  LockGuard guard(lock_);
  return requests_->Test(id);
}

void Team::Progress() {
  LockGuard guard(lock_);
  requests_->Progress();
}

bool Team::failed() {
  LockGuard guard(lock_);
  return peer_lost_ || (requests_ != nullptr && requests_->any_failed());
}

absl::StatusOr<AllGather::Contributions> Team::RunAllGather(
    CollectiveOp op, const absl::StatusOr<std::string>& contribution) {
  LockGuard all_gather_guard(all_gather_mutex_);
  {
    LockGuard guard(lock_);
    all_gather_->Begin(op, contribution);
  }
  for (Backoff backoff;; backoff.Wait()) {
    LockGuard guard(lock_);
    auto outcome = all_gather_->Step(Clock::now());
    // Poll after the last step too, since its messages may still be waiting to be batched.
    requests_->Progress();
    if (outcome) return *std::move(outcome);
  }
}

absl::StatusOr<onesided::Region*> Team::RegisterLocal(const WindowMemory& memory) {
  auto with_atomics = transport_->Register(memory.bytes, onesided::kAllAccess, memory.on_gpu);
  if (with_atomics.ok() || !memory.on_gpu || memory.holds_signals) return with_atomics;
  // Retry without atomics: GDRCopy maps less than a NIC can, such as no host pages in a GPU range.
  auto without_atomics = transport_->Register(
      memory.bytes, onesided::kAllAccess & ~onesided::kRemoteAtomic, memory.on_gpu);
  if (without_atomics.ok()) {
    log_.WarnOnce(absl::StrCat("a window in GPU memory takes puts and gets, but no signals: ",
                               with_atomics.status().message()));
  }
  return without_atomics;
}

// A provider releases the buffers of in-flight operations only when its endpoints are closed.
void Team::AbortTransport() {
  log_.Warn("closing a one-sided group, as memory is released that its requests still use");
  transport_->Abort();
}

// Reports the loss, since a kernel may be waiting for the rank's signal with no request to fail.
void Team::OnPeerLost(const onesided::Peer& peer, const absl::Status& reason) {
  if (peer_lost_.exchange(true)) return;
  const auto rank = std::ranges::find(peers_, &peer) - peers_.begin();
  log_.ReportFailure(MarkForStderr(
      Annotate(absl::StrCat("rank ", rank, " of a one-sided group is lost"), reason)));
}

}  // namespace weft::gin
