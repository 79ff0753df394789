#pragma once

#include <sys/types.h>

#include <memory>
#include <optional>
#include <string>

#include "absl/container/flat_hash_set.h"
#include "absl/container/node_hash_set.h"
#include "nccl_api/abi.h"
#include "nccl_api/fuser.h"
#include "protocols/device_numbers.h"
#include "protocols/node.h"
#include "protocols/team/league.h"
#include "protocols/team/offer.h"

namespace weft::nccl {

// NCCL skips a plugin whose name is not NCCL_NET, and scripts for aws-ofi-nccl set that.
std::optional<const char*> NameAnsweringTo(std::string_view wanted);

// What init gives to one communicator rank: its customs, or why it must not connect.
struct Context {
  absl::StatusOr<Customs> customs;
  uint64_t communicator = 0;
};

// A rank that may listen and connect.
struct Caller {
  std::shared_ptr<Node> node;
  Owner owner;
  Customs customs;
};

// The plugin's one global: the node, and who is using it. Thread-safe. It is never destroyed,
// because NCCL's threads may still be running at exit.
class Root : Pinned {
 public:
  // A forked child gets a fresh one: it has no keeper, and its parent's locks may be held.
  static Root& Get();

  Log& log() { return log_; }
  Fuser& fuser() { return fuser_; }

  // For net ABI v11 and later. The node goes with the last context.
  absl::StatusOr<Context*> OpenContext(Logger logger, uint64_t communicator, int traffic_class);
  absl::Status CloseContext(Context* context);
  // For the earlier versions, which have no finalize: the node stays for good.
  absl::Status OpenForThreads(Logger logger);

  // Shared, so that a call in progress survives another rank's last finalize.
  absl::StatusOr<std::shared_ptr<Node>> node();
  // Init has failed and hidden that, since NCCL would go on with another network. It then takes a
  // device to bring NCCL as far as listen or connect, whose failure stops the job.
  bool pretending();
  // Without a context, it is the calling thread.
  absl::StatusOr<Caller> CallerWith(std::optional<Context*> context);

  // For the one-sided tables. Null if they decline, which the log then explains.
  team::League::Sponsor* OpenOneSided(Logger logger, uint64_t communicator);
  // The sponsor may be null.
  absl::Status CloseOneSided(const team::League::Sponsor* sponsor);
  absl::StatusOr<team::Offer> offer();
  team::League& league() { return league_; }

  // A copy that lives as long as the process, for strings that NCCL keeps.
  const char* Intern(const std::string& text);

 private:
  Root(pid_t process, const Root* parent) : process_(process), parent_(parent) {}

  absl::StatusOr<Context> Admit(Logger logger) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<Customs> Judged(absl::StatusOr<Customs> customs) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status StartNode(const Environment& environment) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  const absl::StatusOr<team::Offer>& CurrentOffer() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<team::Offer> MakeOffer() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void ReleaseIfUnused() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  static void OnExit();

  const pid_t process_;
  // Only keeps the parent's memory reachable, for leak checkers.
  [[maybe_unused]] const Root* const parent_;
  Log log_;
  Fuser fuser_;
  team::League league_;

  Mutex mutex_;
  std::shared_ptr<Node> node_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_set<std::unique_ptr<Context>> contexts_ ABSL_GUARDED_BY(mutex_);
  std::optional<Context> of_threads_ ABSL_GUARDED_BY(mutex_);
  Publisher publisher_ ABSL_GUARDED_BY(mutex_){log_};
  // Those of the last node, for the next.
  Devices::Fusions fusions_ ABSL_GUARDED_BY(mutex_);
  DeviceNumbers numbers_ ABSL_GUARDED_BY(mutex_);
  // For a process in which NCCL uses another network for messages.
  DeviceNumbers one_sided_numbers_ ABSL_GUARDED_BY(mutex_);
  // Made once for all communicators, as each has two inits whether it uses them or not.
  std::optional<absl::StatusOr<team::Offer>> offer_ ABSL_GUARDED_BY(mutex_);
  bool one_sided_has_started_ ABSL_GUARDED_BY(mutex_) = false;
  absl::node_hash_set<std::string> strings_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace weft::nccl
