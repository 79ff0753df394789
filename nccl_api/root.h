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

// Returns the plugin name that matches `wanted`, if any. NCCL skips a plugin whose name differs
// from NCCL_NET, which scripts for aws-ofi-nccl set, so Weft also accepts that plugin's names.
std::optional<const char*> NameAnsweringTo(std::string_view wanted);

// What init returns to a communicator rank: its config, or the error for listen and connect.
struct Context {
  absl::StatusOr<Customs> customs;
  uint64_t communicator = 0;
};

// What a listen or connect needs to find or open the calling rank's worker.
struct Caller {
  std::shared_ptr<Node> node;
  Owner owner;
  Customs customs;
};

// The plugin's only global: the runtime, and the contexts that use it. Thread-safe. It is never
// destroyed, because NCCL's threads may still be running at exit.
class Root : Pinned {
 public:
  // A forked child gets a new instance: it has no progress thread, and inherited locks may be held.
  static Root& Get();

  Log& log() { return log_; }
  Fuser& fuser() { return fuser_; }

  // For net ABI v11 and later. Closing the last context releases the runtime.
  absl::StatusOr<Context*> OpenContext(Logger logger, uint64_t communicator, int traffic_class);
  absl::Status CloseContext(Context* context);
  // For earlier versions, which have no finalize, so the runtime is never released.
  absl::Status OpenForThreads(Logger logger);

  // Shared, so that a call in progress survives another rank's last finalize.
  absl::StatusOr<std::shared_ptr<Node>> node();
  // True if init failed but reported success, to keep NCCL from falling back to another network. A
  // placeholder device then gets NCCL as far as listen or connect, whose failure stops the job.
  bool pretending();
  // Without a context, the calling thread identifies the rank.
  absl::StatusOr<Caller> CallerWith(std::optional<Context*> context);

  // The GIN and RMA init. Returns null, and logs the reason, if Weft declines to provide them.
  team::League::Sponsor* OpenOneSided(Logger logger, uint64_t communicator);
  // `context` may be null.
  absl::Status CloseOneSided(const team::League::Sponsor* sponsor);
  absl::StatusOr<team::Offer> offer();
  team::League& league() { return league_; }

  // Returns a copy that lives as long as the process, for strings that NCCL keeps.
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
  // Keeps the parent process's instance reachable, for leak checkers.
  [[maybe_unused]] const Root* const parent_;
  Log log_;
  Fuser fuser_;
  team::League league_;

  Mutex mutex_;
  std::shared_ptr<Node> node_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_set<std::unique_ptr<Context>> contexts_ ABSL_GUARDED_BY(mutex_);
  // Shared by all ranks under net ABI versions before 11.
  std::optional<Context> of_threads_ ABSL_GUARDED_BY(mutex_);
  Publisher publisher_ ABSL_GUARDED_BY(mutex_){log_};
  // The previous runtime's virtual devices, to be restored in the next runtime.
  Devices::Fusions fusions_ ABSL_GUARDED_BY(mutex_);
  DeviceNumbers numbers_ ABSL_GUARDED_BY(mutex_);
  // Used when NCCL takes only GIN or RMA from Weft, and has another net plugin.
  DeviceNumbers one_sided_numbers_ ABSL_GUARDED_BY(mutex_);
  // Cached for all communicators, since each calls both one-sided inits even if it uses neither.
  std::optional<absl::StatusOr<team::Offer>> offer_ ABSL_GUARDED_BY(mutex_);
  bool one_sided_has_started_ ABSL_GUARDED_BY(mutex_) = false;
  absl::node_hash_set<std::string> strings_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace weft::nccl
