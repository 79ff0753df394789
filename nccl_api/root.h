#pragma once

#include <sys/types.h>

#include <memory>
#include <string>

#include "absl/container/flat_hash_set.h"
#include "absl/container/node_hash_set.h"
#include "nccl_api/abi.h"
#include "protocols/node.h"

namespace weft::nccl {

// What init gives to one communicator rank. Only its address matters.
struct Context {};

// The plugin's one global: the node, and who is using it. Thread-safe. It is never destroyed,
// because NCCL's threads may still be running at exit.
class Root : Pinned {
 public:
  // A forked child gets a fresh one: it has no keeper, and its parent's locks may be held.
  static Root& Get();

  Log& log() { return log_; }

  // For net ABI v11 and later. The node goes with the last context.
  absl::StatusOr<Context*> OpenContext(Logger logger);
  absl::Status CloseContext(Context* context);
  // For the earlier versions, which have no finalize: the node stays for good.
  absl::Status OpenForThreads(Logger logger);

  // Shared, so that a call in progress survives another rank's last finalize.
  absl::StatusOr<std::shared_ptr<Node>> node();
  absl::StatusOr<Owner> OwnerOf(Context* context);
  static Owner CallingThread();

  // A copy that lives as long as the process, for strings that NCCL keeps.
  const char* Intern(const std::string& text);

 private:
  Root(pid_t process, const Root* parent) : process_(process), parent_(parent) {}

  absl::Status StartNode(Logger logger) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  static void OnExit();

  const pid_t process_;
  // Only keeps the parent's memory reachable, for leak checkers.
  [[maybe_unused]] const Root* const parent_;
  Log log_;

  Mutex mutex_;
  std::shared_ptr<Node> node_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_set<std::unique_ptr<Context>> contexts_ ABSL_GUARDED_BY(mutex_);
  bool used_by_threads_ ABSL_GUARDED_BY(mutex_) = false;
  // Those of the last node, for the next.
  Devices::Fusions fusions_ ABSL_GUARDED_BY(mutex_);
  absl::node_hash_set<std::string> strings_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace weft::nccl
