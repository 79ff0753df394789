#include "nccl_api/root.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <utility>

#include "absl/memory/memory.h"

namespace weft::nccl {
namespace {

Log::Sink SinkFor(Logger logger) {
  if (logger == nullptr) return nullptr;
  return [logger](Severity severity, const std::string& text, Log::Where where) {
    const bool warning = severity == Severity::kWarning;
    logger(warning ? LogLevel::kWarn : LogLevel::kInfo,
           warning ? kEverySubsystem : kInitSubsystem | kNetSubsystem, where.file_name(),
           static_cast<int>(where.line()), "NET/Weft : %s", text.c_str());
  };
}

Owner AsOwner(const Context* context) {
  return {.key = reinterpret_cast<uintptr_t>(context), .retires = true};
}

absl::Status UnknownContext() {
  return absl::InvalidArgumentError("the context is not from init, or has been finalized");
}

}  // namespace

Root& Root::Get() {
  static constinit std::atomic<Root*> current = nullptr;
  Root* root = current.load();
  for (const pid_t process = getpid(); root == nullptr || root->process_ != process;) {
    auto fresh = absl::WrapUnique(new Root(process, root));
    if (!current.compare_exchange_strong(root, fresh.get())) continue;
    // A child inherits its parent's handler.
    if (root == nullptr) std::atexit(&OnExit);
    root = fresh.release();
  }
  return *root;
}

absl::StatusOr<Context*> Root::OpenContext(Logger logger) {
  Guard guard(mutex_);
  WEFT_RETURN_IF_ERROR(StartNode(logger));
  return contexts_.insert(std::make_unique<Context>()).first->get();
}

absl::Status Root::CloseContext(Context* context) {
  WEFT_ASSIGN_OR_RETURN(const Owner owner, OwnerOf(context));
  {
    // Outside the lock, as it may wait for peers while other ranks connect.
    WEFT_ASSIGN_OR_RETURN(const auto retiring_from, node());
    retiring_from->Retire(owner);
  }
  Guard guard(mutex_);
  contexts_.erase(context);
  if (contexts_.empty() && !used_by_threads_) {
    fusions_ = node_->devices().fusions();
    node_.reset();
    log_.SetSink(nullptr);
  }
  return absl::OkStatus();
}

absl::Status Root::OpenForThreads(Logger logger) {
  Guard guard(mutex_);
  WEFT_RETURN_IF_ERROR(StartNode(logger));
  used_by_threads_ = true;
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<Node>> Root::node() {
  Guard guard(mutex_);
  if (node_ == nullptr) return absl::FailedPreconditionError("init has not succeeded");
  return node_;
}

absl::StatusOr<Owner> Root::OwnerOf(Context* context) {
  Guard guard(mutex_);
  if (!contexts_.contains(context)) return UnknownContext();
  return AsOwner(context);
}

Owner Root::CallingThread() { return {.key = pthread_self(), .retires = false}; }

const char* Root::Intern(const std::string& text) {
  Guard guard(mutex_);
  return strings_.insert(text).first->c_str();
}

absl::Status Root::StartNode(Logger logger) {
  log_.SetSink(SinkFor(logger));
  if (node_ != nullptr) return absl::OkStatus();
  auto created = Node::Create(ReadProcessEnvironment(), log_);
  // NCCL would only note it, and go on with another network.
  if (!created.ok()) return MarkAlarming(created.status());
  node_ = *std::move(created);
  node_->devices().MakeDormant(std::exchange(fusions_, {}));
  return absl::OkStatus();
}

void Root::OnExit() {
  if (const auto node = Get().node(); node.ok()) (*node)->PrepareForExit();
}

}  // namespace weft::nccl
