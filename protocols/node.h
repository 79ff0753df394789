#pragma once

#include <memory>
#include <span>
#include <vector>

#include "protocols/startup/guidance.h"
#include "protocols/station.h"
#include "protocols/telemetry/reporter.h"

namespace weft {

// Identifies the communicator rank that a worker belongs to.
struct Owner {
  uintptr_t key;
  // False before net ABI v11, where a rank is known only by its thread and never finalizes. Its
  // workers then close by themselves once they have been unused for a while.
  bool retires;

  bool operator==(const Owner&) const = default;
};

// A communicator's settings for its connections.
struct Customs {
  // As NCCL numbers it; negative if there is none.
  int traffic_class = -1;
  link::LlProtocols ll_protocols = 0;

  bool operator==(const Customs&) const = default;
};

// Weft's state in one process, from the first init to the last finalize: settings, devices, workers
// and the progress thread. Thread-safe.
class Node : Pinned {
 public:
  static absl::StatusOr<std::unique_ptr<Node>> Create(const Environment& environment,
                                                      Publisher& publisher, Log& log);
  // Selects NICs that support RMA, whichever protocol the environment names for messages.
  static absl::StatusOr<std::unique_ptr<Node>> CreateForOneSided(Environment environment,
                                                                 Publisher& publisher, Log& log);
  ~Node();

  const startup::Outfit& outfit() const { return outfit_; }
  const startup::Guidance& guidance() const { return guidance_; }
  const ProtocolSpec& protocol() const { return protocol_; }
  Devices& devices() { return devices_; }
  Log& log() { return log_; }
  bool serves_one_sided() const { return inventory_.protocol == ProtocolChoice::kRdma; }
  std::string DescribeGpuDirect() const;
  std::string DescribeFailover();

  absl::StatusOr<Listener*> Listen(Owner owner, Customs customs, int index,
                                   std::span<std::byte, link::kHandleSize> handle);
  // Returns null until the connection is established.
  absl::StatusOr<Comm*> Connect(Owner owner, Customs customs, int index,
                                std::span<const std::byte, link::kHandleSize> handle);
  void Close(Comm& comm);
  // Opens a worker that runs `protocol`. `key` must have no other worker.
  absl::StatusOr<std::shared_ptr<Station>> OpenStation(Owner owner, Customs customs, int index,
                                                       const ProtocolSpec& protocol);

  // Closes the rank's workers, with whatever is still open on them. Unless the rank is aborting, it
  // first waits until each peer has acked the completed sends or is lost.
  void Retire(Owner owner);
  // Stops the progress thread before libfabric's destructors run, and closes unused workers. The
  // others deliver their completed sends but stay open, since NCCL's threads may still be in them.
  void PrepareForExit();

 private:
  struct Tenancy {
    Owner owner;
    Customs customs;
    std::vector<const fabric::Nic*> nics;
    // A call that is about to use the worker holds a reference, so the progress thread keeps it
    // open.
    std::shared_ptr<Station> station;
    Instant last_used;
  };
  using Stations = std::vector<std::shared_ptr<Station>>;

  Node(startup::Outfit outfit, Log& log);

  void LogChoices();
  uint32_t TrafficClassFor(Customs customs);
  const fabric::Nic* StandbyFor(const Device& device) const;
  std::shared_ptr<Patience> PatienceOf(Owner owner);
  absl::StatusOr<std::shared_ptr<Station>> StationFor(Owner owner, Customs customs,
                                                      const Device& device, ProtocolSpec protocol);
  std::shared_ptr<Station> Find(Owner owner, Customs customs, const Device& device);
  Stations SiblingsOf(const Station& station);
  Stations Remove(absl::FunctionRef<bool(Tenancy&)> should_go)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  static void TakeLeave(const Stations& stations);
  static void ConfirmSends(const Stations& stations);
  static void AwaitDeliveries(const Stations& stations);
  Keeper::Finding Round();

  const startup::Outfit outfit_;
  const Settings& settings_ = outfit_.settings;
  const fabric::Inventory& inventory_ = outfit_.inventory;
  const startup::Guidance guidance_{outfit_};
  const ProtocolSpec protocol_;
  Devices devices_;
  Log& log_;
  // Outlives the workers, whose final counters belong in the last metrics file.
  telemetry::Reporter::Membership reporting_{settings_, log_};

  // Held while a worker opens, which is slow, and while the progress thread starts or stops.
  Mutex opening_mutex_ ABSL_ACQUIRED_BEFORE(mutex_);
  bool exiting_ ABSL_GUARDED_BY(opening_mutex_) = false;
  Keeper keeper_;

  Mutex mutex_;
  std::vector<Tenancy> tenancies_ ABSL_GUARDED_BY(mutex_);
  bool keeper_running_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace weft
