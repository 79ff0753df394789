#include "runtime/runtime.h"

#include <algorithm>
#include <exception>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/memory/memory.h"
#include "protocols/rdma/rdma.h"
#include "protocols/sendrecv/sendrecv.h"

namespace weft {
namespace {

// How long an unused worker that is never finalized stays open. Opening an endpoint takes
// milliseconds, so a thread that connects again soon should find its worker still there.
constexpr Duration kUnusedWorkerTimeout = std::chrono::seconds(1);

ProtocolSpec SpecFor(const fabric::NicList& nic_list, const Settings& settings) {
  if (nic_list.protocol == ProtocolChoice::kSendrecv) return sendrecv::Spec();
  return rdma::Spec(nic_list.profile(), settings);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Runtime>> Runtime::Create(const Environment& environment,
                                                         EnvInjector& injector, Log& log) {
  WEFT_ASSIGN_OR_RETURN(init::NodeResources resources,
                        init::NodeResources::Discover(environment, injector, log));
  auto runtime = absl::WrapUnique(new Runtime(std::move(resources), log));
  runtime->LogChoices();
  return runtime;
}

absl::StatusOr<std::unique_ptr<Runtime>> Runtime::CreateForOneSided(const Environment& environment,
                                                                    EnvInjector& injector, Log& log,
                                                                    init::OneSidedOptions options) {
  WEFT_ASSIGN_OR_RETURN(init::NodeResources resources,
                        init::NodeResources::Discover(environment, injector, log, options));
  auto runtime = absl::WrapUnique(new Runtime(std::move(resources), log));
  log.Info(absl::StrCat("one-sided communication uses ", runtime->resources_.library.description(),
                        ", provider ", runtime->nic_list_.profile().provider, ", GPUDirect ",
                        runtime->DescribeGpuDirect()));
  return runtime;
}

Runtime::Runtime(init::NodeResources resources, Log& log)
    : resources_(std::move(resources)),
      protocol_(SpecFor(nic_list_, settings_)),
      devices_(resources_.groups),
      log_(log),
      progress_thread_([this] { return ProgressWorkers(); }) {}

Runtime::~Runtime() { progress_thread_.Stop(); }

uint32_t Runtime::TrafficClassFor(CommConfig config) {
  if (config.traffic_class < 0) return FI_TC_UNSPEC;
  const fabric::ProviderProfile& profile = nic_list_.profile();
  if (const auto known = fabric::TrafficClassFor(config.traffic_class, profile)) return *known;
  log_.WarnOnce(absl::StrCat(
      "the traffic class ", config.traffic_class, " has no effect, as ", profile.provider,
      profile.traffic_classes == 0 ? " has none"
                                   : absl::StrCat(" has only 0 to ", profile.traffic_classes - 1)));
  return FI_TC_UNSPEC;
}

const fabric::Nic* Runtime::StandbyFor(const Device& device) const {
  if (!settings_.standby || protocol_.max_rails == 1 || device.nics.size() != 1) return nullptr;
  const fabric::Nic* nearest = NearestOtherNic(nic_list_.nics, *device.nics.front());
  return nearest != nullptr && nearest->CanBeStandbyFor(*device.nics.front()) ? nearest : nullptr;
}

std::shared_ptr<CloseBudget> Runtime::CloseBudgetOf(WorkerKey key) {
  LockGuard guard(mutex_);
  const auto sibling = std::ranges::find(workers_, key, &WorkerEntry::key);
  return sibling != workers_.end() ? sibling->worker->close_budget()
                                   : std::make_shared<CloseBudget>();
}

absl::StatusOr<Listener*> Runtime::Listen(WorkerKey key, CommConfig config, int index,
                                          std::span<std::byte, control::kHandleSize> handle) {
  WEFT_ASSIGN_OR_RETURN(const Device device, devices_.At(index));
  WEFT_ASSIGN_OR_RETURN(const auto worker, GetOrOpenWorker(key, config, device, protocol_));
  return worker->Listen(handle);
}

absl::StatusOr<Comm*> Runtime::Connect(WorkerKey key, CommConfig config, int index,
                                       std::span<const std::byte, control::kHandleSize> handle) {
  WEFT_ASSIGN_OR_RETURN(const Device device, devices_.At(index));
  WEFT_ASSIGN_OR_RETURN(const control::ConnectHandle decoded, control::DecodeHandle(handle));
  WEFT_ASSIGN_OR_RETURN(const auto worker, GetOrOpenWorker(key, config, device, protocol_));
  return worker->Connect(decoded);
}

void Runtime::Close(Comm& comm) {
  // Request delivery acks from all of the rank's peers now, so that the waits of its later closes
  // overlap with this one.
  const Workers siblings =
      comm.direction() == Comm::Direction::kSend ? WorkersOfSameRank(comm.worker()) : Workers();
  for (const auto& worker : siblings) worker->RequestDeliveryAcks();
  // Wait here, because the ABIs before v11 have no finalize, and _exit skips exit handlers.
  if (!comm.worker().Close(comm)) AwaitDeliveries(siblings);
}

absl::StatusOr<std::shared_ptr<Worker>> Runtime::OpenWorker(WorkerKey key, CommConfig config,
                                                            int index,
                                                            const ProtocolSpec& protocol) {
  WEFT_ASSIGN_OR_RETURN(const Device device, devices_.At(index));
  return GetOrOpenWorker(key, config, device, protocol);
}

void Runtime::CloseWorkers(WorkerKey key) {
  const auto owned = [key](const WorkerEntry& entry) { return entry.key == key; };
  Workers closing;
  {
    LockGuard guard(mutex_);
    for (const WorkerEntry& entry : workers_) {
      if (owned(entry)) closing.push_back(entry.worker);
    }
  }
  // Drain while the progress thread still polls all these workers, as a peer may be waiting on a
  // different device than we are.
  DrainSends(closing);
  {
    LockGuard guard(mutex_);
    RemoveIf(owned);
  }
  for (const auto& worker : closing) worker->Disconnect();
}

void Runtime::PrepareForExit() {
  Workers responsive;
  {
    LockGuard opening(opening_mutex_);
    exiting_ = true;
    LockGuard guard(mutex_);
    for (const WorkerEntry& entry : workers_) {
      if (entry.worker->IsResponsive()) responsive.push_back(entry.worker);
    }
  }
  // Drain before the progress thread stops, as it must answer for peers within this process.
  DrainSends(std::exchange(responsive, {}));
  Workers unused;
  {
    LockGuard opening(opening_mutex_);
    progress_thread_.Stop();
    LockGuard guard(mutex_);
    unused = RemoveIf([](const WorkerEntry& entry) {
      return entry.worker.use_count() == 1 && entry.worker->TryProgress().unused;
    });
  }
  Disconnect(unused);
  unused.clear();
  exporter_ref_.Release();
}

absl::StatusOr<std::shared_ptr<Worker>> Runtime::GetOrOpenWorker(WorkerKey key, CommConfig config,
                                                                 const Device& device,
                                                                 ProtocolSpec protocol) {
  if (auto worker = FindWorker(key, config, device)) return worker;
  LockGuard opening(opening_mutex_);
  if (auto worker = FindWorker(key, config, device)) return worker;
  if (exiting_) return absl::CancelledError("the process is exiting");

  protocol.params.ll_protocols = config.ll_protocols;
  auto opened =
      Worker::Open({resources_.library, device, settings_, log_, progress_thread_, protocol,
                    StandbyFor(device), CloseBudgetOf(key), resources_.gpu_direct(),
                    TrafficClassFor(config), exporter_ref_.exporter()});
  WEFT_RETURN_IF_ERROR(MarkForStderr(opened.status()));
  std::shared_ptr<Worker> worker = *std::move(opened);

  LockGuard guard(mutex_);
  // A progress thread that has cleared this flag takes the mutex no more, so Start can join it.
  if (!progress_thread_running_) WEFT_RETURN_IF_ERROR(progress_thread_.Start());
  progress_thread_running_ = true;
  workers_.push_back({key, config, device.nics, worker, Clock::now()});
  return worker;
}

std::shared_ptr<Worker> Runtime::FindWorker(WorkerKey key, CommConfig config,
                                            const Device& device) {
  LockGuard guard(mutex_);
  for (const WorkerEntry& entry : workers_) {
    if (entry.key == key && entry.config == config && entry.nics == device.nics &&
        !entry.worker->failed()) {
      return entry.worker;
    }
  }
  return nullptr;
}

Runtime::Workers Runtime::WorkersOfSameRank(const Worker& worker) {
  LockGuard guard(mutex_);
  const auto own = std::ranges::find(workers_, &worker, [](auto& p) { return p.worker.get(); });
  Workers siblings;
  for (const WorkerEntry& entry : workers_) {
    if (own != workers_.end() && entry.key == own->key) siblings.push_back(entry.worker);
  }
  return siblings;
}

Runtime::Workers Runtime::RemoveIf(absl::FunctionRef<bool(WorkerEntry&)> should_remove) {
  Workers removed;
  for (WorkerEntry& entry : workers_) {
    if (should_remove(entry)) removed.push_back(std::move(entry.worker));
  }
  std::erase_if(workers_, [](const WorkerEntry& entry) { return entry.worker == nullptr; });
  return removed;
}

void Runtime::Disconnect(const Workers& workers) {
  DrainSends(workers);
  for (const auto& worker : workers) worker->Disconnect();
}

void Runtime::DrainSends(const Workers& workers) {
  for (const auto& worker : workers) worker->RequestFinalAcks();
  for (const auto& worker : workers) worker->AwaitAcksWithTimeout();
  AwaitDeliveries(workers);
}

// A request in flight on any of a rank's devices makes its teardown an abort, which does not wait.
void Runtime::AwaitDeliveries(const Workers& workers) {
  absl::flat_hash_set<const CloseBudget*> aborting;
  for (const auto& worker : workers) {
    const CloseBudget* budget = worker->close_budget().get();
    if (budget->aborted() || worker->HasRequestsInFlight()) aborting.insert(budget);
  }
  for (const auto& worker : workers) {
    const bool aborts = aborting.contains(worker->close_budget().get());
    if (!aborts) worker->AwaitDeliveries();
    worker->ReportUndelivered(aborts);
  }
}

ProgressThread::Activity Runtime::ProgressWorkers() {
  ProgressThread::Activity activity = ProgressThread::Activity::kIdle;
  try {
    Workers expired;
    {
      LockGuard guard(mutex_);
      progress_thread_running_ = !workers_.empty();
      if (!progress_thread_running_) return ProgressThread::Activity::kNoWorkers;
      expired = RemoveIf([&activity, now = Clock::now()](WorkerEntry& entry) {
        const bool in_use = entry.worker.use_count() > 1;
        const Worker::IdleStatus status = entry.worker->TryProgressIfDue(now);
        activity = std::max(activity, status.activity);
        if (in_use || !status.unused) entry.last_used = now;
        return !entry.key.finalizes && now - entry.last_used > kUnusedWorkerTimeout;
      });
    }
    Disconnect(expired);
    if (exporter_ref_.exporter() != nullptr) exporter_ref_.exporter()->CheckStalled(Clock::now());
  } catch (const std::exception& error) {
    log_.WarnToStderr(absl::StrCat("a pass of the progress thread failed: ", error.what()));
  }
  return activity;
}

}  // namespace weft
