#pragma once

#include <memory>
#include <span>
#include <vector>

#include "protocols/base/worker.h"
#include "runtime/init/node_resources.h"
#include "telemetry/metrics_exporter.h"

namespace weft {

// Identifies the communicator rank that a worker belongs to.
struct WorkerKey {
  uintptr_t id;
  // False before net ABI v11, where a rank is known only by its thread and never finalizes. Its
  // workers then close by themselves once they have been unused for a while.
  bool finalizes;

  bool operator==(const WorkerKey&) const = default;
};

// A communicator's settings for its connections.
struct CommConfig {
  // As NCCL numbers it; negative if there is none.
  int traffic_class = -1;
  control::LlProtocols ll_protocols = 0;

  bool operator==(const CommConfig&) const = default;
};

// Weft's state in one process, from the first init to the last finalize: settings, devices, workers
// and the progress thread. Thread-safe.
class Runtime : NonMovable {
 public:
  static absl::StatusOr<std::unique_ptr<Runtime>> Create(const Environment& environment,
                                                         EnvInjector& injector, Log& log);
  // Selects NICs that support RMA, whichever protocol the environment names for messages.
  static absl::StatusOr<std::unique_ptr<Runtime>> CreateForOneSided(
      const Environment& environment, EnvInjector& injector, Log& log,
      init::OneSidedOptions options = {});
  ~Runtime();

  const init::NodeResources& resources() const { return resources_; }
  const ProtocolSpec& protocol() const { return protocol_; }
  DeviceTable& devices() { return devices_; }
  Log& log() { return log_; }
  bool supports_one_sided() const { return nic_list_.protocol == ProtocolChoice::kRdma; }
  std::string DescribeGpuDirect() const;
  std::string DescribeFailover();

  absl::StatusOr<Listener*> Listen(WorkerKey key, CommConfig config, int index,
                                   std::span<std::byte, control::kHandleSize> handle);
  // Returns null until the connection is established.
  absl::StatusOr<Comm*> Connect(WorkerKey key, CommConfig config, int index,
                                std::span<const std::byte, control::kHandleSize> handle);
  void Close(Comm& comm);
  // Opens a worker that runs `protocol`. `key` must have no other worker.
  absl::StatusOr<std::shared_ptr<Worker>> OpenWorker(WorkerKey key, CommConfig config, int index,
                                                     const ProtocolSpec& protocol);

  // Closes the rank's workers, with whatever is still open on them. Unless the rank is aborting, it
  // first waits until each peer has acked the completed sends or is lost.
  void CloseWorkers(WorkerKey key);
  // Stops the progress thread before libfabric's destructors run, and closes unused workers. The
  // others deliver their completed sends but stay open, since NCCL's threads may still be in them.
  void PrepareForExit();

 private:
  struct WorkerEntry {
    WorkerKey key;
    CommConfig config;
    std::vector<const fabric::Nic*> nics;
    // A call that is about to use the worker holds a reference, so the progress thread keeps it
    // open.
    std::shared_ptr<Worker> worker;
    Instant last_used;
  };
  using Workers = std::vector<std::shared_ptr<Worker>>;

  Runtime(init::NodeResources resources, Log& log);

  void LogChoices();
  uint32_t TrafficClassFor(CommConfig config);
  const fabric::Nic* StandbyFor(const Device& device) const;
  std::shared_ptr<CloseBudget> CloseBudgetOf(WorkerKey key);
  absl::StatusOr<std::shared_ptr<Worker>> GetOrOpenWorker(WorkerKey key, CommConfig config,
                                                          const Device& device,
                                                          ProtocolSpec protocol);
  std::shared_ptr<Worker> FindWorker(WorkerKey key, CommConfig config, const Device& device);
  Workers WorkersOfSameRank(const Worker& worker);
  Workers RemoveIf(absl::FunctionRef<bool(WorkerEntry&)> should_remove)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  static void Disconnect(const Workers& workers);
  static void DrainSends(const Workers& workers);
  static void AwaitDeliveries(const Workers& workers);
  ProgressThread::Activity ProgressWorkers();

  const init::NodeResources resources_;
  const Settings& settings_ = resources_.settings;
  const fabric::NicList& nic_list_ = resources_.nic_list;
  const ProtocolSpec protocol_;
  DeviceTable devices_;
  Log& log_;
  // Outlives the workers, whose final counters belong in the last metrics file.
  telemetry::MetricsExporter::Ref exporter_ref_{settings_, log_};

  // Held while a worker opens, which is slow, and while the progress thread starts or stops.
  Mutex opening_mutex_ ABSL_ACQUIRED_BEFORE(mutex_);
  bool exiting_ ABSL_GUARDED_BY(opening_mutex_) = false;
  ProgressThread progress_thread_;

  Mutex mutex_;
  std::vector<WorkerEntry> workers_ ABSL_GUARDED_BY(mutex_);
  bool progress_thread_running_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace weft
