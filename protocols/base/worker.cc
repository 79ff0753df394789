#include "protocols/base/worker.h"

#include <algorithm>
#include <utility>

#include "absl/memory/memory.h"
#include "core/units.h"
#include "telemetry/metrics_exporter.h"

namespace weft {
namespace {

constexpr uint64_t kPollsPerSlowPoll = 32;
// An idle standby is polled at this interval. After a completion it is polled on every poll, for
// kStandbyActivePeriod.
constexpr Duration kStandbyPollInterval = std::chrono::milliseconds(1);
constexpr Duration kStandbyActivePeriod = std::chrono::seconds(1);
constexpr Duration kEventPollInterval = std::chrono::milliseconds(100);

std::vector<std::string> NamesOf(const fabric::Rails& rails) {
  std::vector<std::string> names;
  names.reserve(rails.size());
  for (const auto& rail : rails) names.push_back(rail->nic().name);
  return names;
}

control::WorkerStats::Kind KindOf(const Comm& comm) {
  using enum control::WorkerStats::Kind;
  return comm.direction() == Comm::Direction::kSend ? kSend : kReceive;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Worker>> Worker::Open(const Config& config) {
  std::vector<const fabric::Nic*> nics = config.device.nics;
  if (config.standby == nullptr) return OpenOn(nics, config);
  nics.push_back(config.standby);
  auto with_standby = OpenOn(nics, config);
  if (with_standby.ok()) return with_standby;
  WEFT_ASSIGN_OR_RETURN(auto without_standby, OpenOn(config.device.nics, config));
  config.log.WarnToStderr(
      absl::StrCat(config.device.Name(), " has no standby: ", with_standby.status().message()));
  return without_standby;
}

absl::StatusOr<std::unique_ptr<Worker>> Worker::OpenOn(std::span<const fabric::Nic* const> nics,
                                                       const Config& config) {
  fabric::Rails rails;
  for (const fabric::Nic* nic : nics) {
    auto rail = fabric::Rail::Open(config.library, *nic, config.protocol.endpoints, config.settings,
                                   config.log, config.traffic_class);
    WEFT_RETURN_IF_ERROR(Annotate(absl::StrCat("cannot open ", nic->name), rail.status()));
    rails.push_back(*std::move(rail));
  }
  auto worker = absl::WrapUnique(new Worker(config, std::move(rails)));
  WEFT_RETURN_IF_ERROR(
      Annotate(absl::StrCat("cannot start on ", worker->device_name_), worker->Start(config)));
  if (config.exporter != nullptr) {
    config.exporter->AddWorker(worker.get(),
                               [own = worker.get()] { return own->TryCollectStats(); });
  }
  return worker;
}

Worker::Worker(const Config& config, fabric::Rails rails)
    : device_name_(config.device.Name()),
      max_message_size_(MaxMessageSizeOn(rails.front()->nic())),
      max_group_size_(config.protocol.params.max_receives),
      settings_(config.settings),
      cuda_(config.cuda),
      log_(config.log),
      progress_thread_(config.progress_thread),
      close_budget_(config.close_budget),
      rails_(std::move(rails)),
      stats_({device_name_, NamesOf(rails_), rails_.size() != config.device.nics.size(),
              config.protocol.params.protocol},
             settings_, config.exporter),
      primary_rails_(std::span(rails_).first(config.device.nics.size())),
      flusher_(rails_, settings_, log_) {
  const ProtocolSpec& spec = config.protocol;
  for (const uint64_t access : {spec.send_access, spec.receive_access}) {
    const bool is_read = access == spec.receive_access && flushes_by_reading();
    const MultiRailMrCache::Access mr_access{access, is_read ? access | FI_REMOTE_READ : access};
    mr_caches_.push_back(std::make_unique<MultiRailMrCache>(rails_, primary_rails_.size(),
                                                            mr_access, settings_, log_));
    if (spec.receive_access == spec.send_access) break;
  }
}

absl::Status Worker::Start(const Config& config) {
  LockGuard guard(lock_);
  fabric::Rail& rail = *rails_.front();
  control::Options options{
      .device_name = device_name_,
      .limits = {config.protocol.packet_size, MaxPacketsInFlight(config.settings.cq_size)},
      .has_standby = primary_rails_.size() != rails_.size(),
      // An auxiliary endpoint could not use the control endpoint's MR descriptors.
      .may_reconnect = rail.can_reset_endpoint() && rail.nic().profile.over_ip &&
                       !rail.control().registrar().local_access_needs_registration(),
      .peer_timeout = config.settings.peer_timeout,
      .stall_warning = config.settings.stall_warning};
  WEFT_ASSIGN_OR_RETURN(control_plane_,
                        control::ControlPlane::Create(rails_, std::move(options), stats_, log_));
  if (flushes_by_reading()) WEFT_RETURN_IF_ERROR(flusher_.Init(*cuda_));
  const WorkerResources& resources =
      resources_.emplace(WorkerResources{*this, device_name_, rails_, *control_plane_, stats_,
                                         flusher_, polls_, deferred_count_, settings_, log_});
  WEFT_ASSIGN_OR_RETURN(protocol_, config.protocol.create(resources));
  connection_manager_ =
      std::make_unique<ConnectionManager>(resources, config.protocol.params, *protocol_);
  control_plane_->Start(*connection_manager_);
  control_plane_->SendPending();
  return absl::OkStatus();
}

// Closes the endpoints first, so that the provider releases every buffer before any is freed.
Worker::~Worker() {
  if (stats_.exporter() != nullptr) stats_.exporter()->RemoveWorker(this);
  if (failure_.ok()) CloseEndpoints();
}

absl::StatusOr<Listener*> Worker::Listen(std::span<std::byte, control::kHandleSize> handle) {
  LockGuard guard(lock_);
  WEFT_RETURN_IF_ERROR(failure_);
  MarkUsed();
  close_budget_->Reset();
  return &connection_manager_->Listen(handle);
}

absl::StatusOr<Comm*> Worker::Connect(const control::ConnectHandle& handle) {
  LockGuard guard(lock_);
  MarkUsed();
  close_budget_->Reset();
  absl::StatusOr<Comm*> comm = connection_manager_->Connect(handle);
  if (comm.ok() && *comm == nullptr) Poll();
  return OnConnectResult(std::move(comm));
}

absl::StatusOr<Comm*> Worker::Accept(Listener& listener) {
  LockGuard guard(lock_);
  MarkUsed();
  if (listener.awaiting_connect()) Poll();
  return OnConnectResult(connection_manager_->Accept(listener));
}

absl::StatusOr<Comm*> Worker::OnConnectResult(absl::StatusOr<Comm*> comm) {
  WEFT_RETURN_IF_ERROR(failure_);
  if (!comm.ok()) {
    stats_.OnError("connection failed", nullptr, comm.status());
    stats_.BeforeReturningError();
  } else if (*comm != nullptr) {
    ++open_comms_;
    stats_.RecordEvent(
        KindOf(**comm) == control::WorkerStats::Kind::kSend ? "connected" : "accepted",
        &(*comm)->peer());
  }
  return comm;
}

void Worker::Close(Listener& listener) {
  LockGuard guard(lock_);
  MarkUsed();
  connection_manager_->Close(listener);
}

[[gnu::always_inline]] inline bool Worker::PollRail(fabric::Rail& rail) {
  const ssize_t completions = rail.Poll();
  if (completions < 0) [[unlikely]] {
    next_slow_poll_ = 0;
  }
  return completions > 0;
}

[[gnu::always_inline]] inline bool Worker::Poll() {
  if (!failure_.ok()) [[unlikely]] {
    return false;
  }
  bool completed = false;
  for (const auto& rail : primary_rails_) completed |= PollRail(*rail);
  if (++polls_ >= next_slow_poll_) [[unlikely]] {
    completed |= SlowPoll();
    if (!failure_.ok()) return false;
  }
  if (deferred_count_ != 0) protocol_->RunDeferred(Clock::now());
  if (control_plane_->has_pending_work()) control_plane_->SendPending();
  if (!completed) control_plane_->OnIdlePoll();
  return completed;
}

void Worker::PollOnce() { Poll(); }

[[gnu::noinline]] bool Worker::SlowPoll() {
  const Instant now = Clock::now();
  bool completed = false;
  if (primary_rails_.size() != rails_.size() &&
      (now >= standby_due_ || now < standby_busy_until_)) {
    standby_due_ = now + kStandbyPollInterval;
    completed = PollRail(*rails_.back());
    if (completed) standby_busy_until_ = now + kStandbyActivePeriod;
  }
  if (now >= events_due_) {
    events_due_ = now + kEventPollInterval;
    for (const auto& rail : rails_) rail->LogEqErrors();
  }
  for (size_t rail = 0; rail < rails_.size(); ++rail) {
    if (!rails_[rail]->cq_failure().ok()) OnCqFailure(rail);
  }
  if (!pending_error_.ok()) {
    Fail(pending_error_);
    return false;
  }
  next_slow_poll_ = polls_ + (now < standby_busy_until_ ? 1 : kPollsPerSlowPoll);
  control_plane_->Tick(now);
  stats_.Tick(now);
  if (stats_.wants_latency_sample()) fast_post_enabled_ = false;
  if (flusher_.busy()) flusher_.Progress(now);
  return completed;
}

bool Worker::PollAll() {
  next_slow_poll_ = 0;
  standby_due_ = {};
  return Poll();
}

// A failed CQ may have lost any completion, so failing over could leave a receive waiting for ever.
// The worker fails instead, unless the rail is a standby that no peer uses.
void Worker::OnCqFailure(size_t rail) {
  const absl::Status failure = Annotate(rails_[rail]->nic().name, rails_[rail]->cq_failure());
  if (rail < primary_rails_.size() || control_plane_->UsesRail(rail))
    return FailOnNextPoll(failure);
  log_.WarnToStderrOnce(absl::StrCat("the standby has failed: ", failure.message()));
}

void Worker::MarkUsed() {
  if (std::exchange(used_since_pass_, true)) return;
  fast_post_enabled_ = !stats_.wants_latency_sample();
  progress_thread_.Wake();
  control_plane_->RebindGpuMemory();
}

ResultCode Worker::PostSlow(Comm& comm, std::byte* data, size_t size, int tag, MrHandle* mr_handle,
                            void*& request_handle) noexcept {
  UserBuffer buffer{{data, size}, tag, mr_handle};
  return comm.worker().PostGroup(comm, {&buffer, 1}, request_handle);
}

ResultCode Worker::PostGroup(Comm& comm, std::span<UserBuffer> group,
                             void*& request_handle) noexcept try {
  request_handle = nullptr;
  LockGuard guard(lock_);
  if (group.size() > max_group_size_) [[unlikely]] {
    return comm.ReportFailure(absl::InvalidArgumentError(
        absl::StrCat("a group of ", group.size(), " buffers is more than maxRecvs, which is ",
                     max_group_size_)));
  }
  MultiRailMrCache& cache = MrCacheFor(comm.direction());
  for (UserBuffer& buffer : group) {
    if (buffer.mr_handle == nullptr) buffer.mr_handle = &cache.unregistered();
    if (!IsValidBuffer(buffer, cache)) [[unlikely]] {
      return comm.ReportFailure(InvalidBufferError(buffer, cache));
    }
  }
  if (comm.has_reported_loss()) return ResultCode::kRemoteError;
  MarkUsed();
  close_budget_->Reset();
  control_plane_->Monitor(comm.peer());
  const Instant start = stats_.TakeLatencySample() ? Clock::now() : Instant();
  fast_post_enabled_ = !stats_.wants_latency_sample();
  const absl::StatusOr<RequestHandle> submitted = comm.Submit(group);
  if (!submitted.ok()) [[unlikely]] {
    return comm.ReportFailure(submitted.status());
  }
  request_handle = (start == Instant() ? *submitted : StartTiming(comm, *submitted, start)).raw();
  // Poll here, as a caller whose post was refused may have no request to test.
  if (!*submitted || comm.HasQueued()) Poll();
  return ResultCode::kSuccess;
} catch (const std::exception& error) {
  return ResultFromException(error);
}

RequestHandle Worker::StartTiming(Comm& comm, RequestHandle request_handle, Instant start) {
  if (request_handle.done())
    stats_.OnTimed(comm.peer(), KindOf(comm), start, request_handle.done_size());
  if (!request_handle || request_handle.done()) return request_handle;
  request_handle.request().since = start;
  return RequestHandle::Timed(request_handle.request());
}

ResultCode Worker::TestSlow(RequestHandle request_handle, TestOutput output) noexcept {
  if (request_handle.is_flush())
    return request_handle.flush().comm->worker().TestFlush(request_handle.flush(), output);
  return request_handle.timed_request().comm.worker().TestTimed(request_handle.timed_request(),
                                                                output);
}

ResultCode Worker::TestTimed(Request& request, TestOutput output) noexcept {
  // Copied now, as the test may free the request. Neither changes while the request lives.
  Comm& comm = request.comm;
  const Instant start = request.since;
  std::array<int, kMaxGroupSize> sizes;
  sizes.fill(-1);
  const ResultCode result = comm.Test({output.done, sizes.data()}, request);
  if (result != ResultCode::kSuccess || output.done == 0) return result;
  size_t bytes = 0;
  for (size_t i = 0; i < sizes.size() && sizes[i] >= 0; ++i) {
    bytes += static_cast<size_t>(sizes[i]);
    if (output.size != nullptr) output.size[i] = sizes[i];
  }
  const LockGuard guard(lock_);
  stats_.OnTimed(comm.peer(), KindOf(comm), start, bytes);
  return result;
}

bool Worker::IsValidBuffer(const UserBuffer& buffer, const MultiRailMrCache& cache) const {
  const MrHandle& mr_handle = *buffer.mr_handle;
  return buffer.bytes.size() <= max_message_size_ && mr_handle.cache == &cache &&
         (mr_handle.Covers(buffer.bytes) || buffer.bytes.empty());
}

absl::Status Worker::InvalidBufferError(const UserBuffer& buffer, MultiRailMrCache& cache) const {
  const size_t size = buffer.bytes.size();
  std::string problem = "lies outside the memory that its handle registered";
  if (size > max_message_size_) {
    problem = absl::StrCat("is larger than the limit of ", FormatSize(max_message_size_));
  } else if (buffer.mr_handle->cache != &cache) {
    problem = "has the memory handle of another comm";
  } else if (buffer.bytes.data() == nullptr) {
    problem = "is at a null address";
  } else if (buffer.mr_handle == &cache.unregistered()) {
    problem = "has no memory handle, which it needs here";
  }
  return absl::InvalidArgumentError(absl::StrCat("a buffer of ", size, " bytes ", problem));
}

ResultCode Worker::TestFlush(FlushRequest& flush, TestOutput output) noexcept try {
  LockGuard guard(lock_);
  if (flush.unfinished_reads != 0) Poll();
  if (flush.overdue) flusher_.FallBackOnCuda(flush);
  if (flush.unfinished_reads != 0) return output.Pending();
  // A failed flush is kept until its comm closes, so that testing it again is safe.
  if (!flush.failure.ok()) return output.Failed(flush.comm->ReportFailure(flush.failure));
  flusher_.Release(flush);
  return output.Done(0);
} catch (const std::exception& error) {
  return output.Failed(ResultFromException(error));
}

ResultCode Worker::LockAndTest(TestOutput output, Request& request) noexcept {
  lock_.Lock();
  return PollAndTest(output, request);
}

ResultCode Worker::PollAndTest(TestOutput output, Request& request) noexcept {
  // NCCL spins on this call, so it is where other threads get their chance at the lock.
  if (lock_.has_waiters()) [[unlikely]] {
    lock_.Unlock();
    lock_.Lock();
  }
  LockGuard guard(lock_, std::adopt_lock);
  try {
    const auto try_complete = [&request] {
      if (request.outcome == Request::Outcome::kAwaitsRecord) request.comm.TryComplete(request);
      return request.finished();
    };
    if (!try_complete()) {
      Poll();
      if (!try_complete()) {
        control_plane_->Monitor(request.comm.peer());
        return output.Pending();
      }
    }
    // After a request fails for a lost peer, the caller can only abort.
    if (const control::Peer& peer = request.comm.peer();
        request.outcome == Request::Outcome::kFailed && peer.failure && !peer.disconnected) {
      close_budget_->MarkAborted();
    }
    return request.comm.CompleteRequest(request, output);
  } catch (const std::exception& error) {
    return output.Failed(ResultFromException(error));
  }
}

}  // namespace weft
