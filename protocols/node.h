#pragma once

#include <memory>
#include <span>
#include <vector>

#include "protocols/startup/guidance.h"
#include "protocols/station.h"
#include "protocols/telemetry/reporter.h"

namespace weft {

// Whom a station serves: a communicator rank.
struct Owner {
  uintptr_t key;
  // Before net ABI v11 a rank is known only by its thread, and never says that it is done. Its
  // stations close by themselves once they have been unused for a while.
  bool retires;

  bool operator==(const Owner&) const = default;
};

// What a communicator brings to its connections.
struct Customs {
  // NCCL's number; negative if there is none.
  int traffic_class = -1;
  link::LlProtocols ll_protocols = 0;

  bool operator==(const Customs&) const = default;
};

// Weft within one process: its settings, its devices, the stations on them, and their keeper.
// Thread-safe.
class Node : Pinned {
 public:
  static absl::StatusOr<std::unique_ptr<Node>> Create(const Environment& environment,
                                                      Publisher& publisher, Log& log);
  // With NICs that can read and write, whichever protocol the environment names for messages.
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
  // Null until the connection is made.
  absl::StatusOr<Comm*> Connect(Owner owner, Customs customs, int index,
                                std::span<const std::byte, link::kHandleSize> handle);
  void Close(Comm& comm);
  // A station that runs `protocol`, for an owner that has no other.
  absl::StatusOr<std::shared_ptr<Station>> OpenStation(Owner owner, Customs customs, int index,
                                                       const ProtocolSpec& protocol);

  // Closes the owner's stations, with whatever is still open on them. Unless that is an abort, it
  // first waits until each peer has confirmed the sends that are done, or is lost.
  void Retire(Owner owner);
  // Stops the keeper before libfabric's destructors run, and closes the stations that are unused.
  // The rest see their done sends delivered, and stay, since NCCL's threads may still be in them.
  void PrepareForExit();

 private:
  struct Tenancy {
    Owner owner;
    Customs customs;
    std::vector<const fabric::Nic*> nics;
    // Shared with a call that is about to use it, which keeps the keeper from closing it.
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
  // Outlasts the stations, whose last counts belong in the last file.
  telemetry::Reporter::Membership reporting_{settings_, log_};

  // Held while a station opens, which is slow, and while the keeper starts or stops.
  Mutex opening_mutex_ ABSL_ACQUIRED_BEFORE(mutex_);
  bool exiting_ ABSL_GUARDED_BY(opening_mutex_) = false;
  Keeper keeper_;

  Mutex mutex_;
  std::vector<Tenancy> tenancies_ ABSL_GUARDED_BY(mutex_);
  bool keeper_running_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace weft
