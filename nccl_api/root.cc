#include "nccl_api/root.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <utility>

#include "absl/memory/memory.h"
#include "protocols/startup/shortfalls.h"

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

absl::Status NoInit() { return absl::FailedPreconditionError("init has not succeeded"); }

absl::Status AsRefusal(const absl::Status& cause) {
  return MarkAlarming(absl::FailedPreconditionError(cause.message()));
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

absl::StatusOr<Context*> Root::OpenContext(Logger logger, int traffic_class) {
  Guard guard(mutex_);
  WEFT_ASSIGN_OR_RETURN(Context context, Admit(logger));
  context.customs = Judged(context.customs);
  if (context.customs.ok()) context.customs->traffic_class = traffic_class;
  return contexts_.insert(std::make_unique<Context>(std::move(context))).first->get();
}

absl::Status Root::CloseContext(Context* context) {
  {
    Guard guard(mutex_);
    if (!contexts_.contains(context)) return UnknownContext();
  }
  // Outside the lock, as it may wait for peers while other ranks connect.
  if (const auto retiring_from = node(); retiring_from.ok())
    (*retiring_from)->Retire(AsOwner(context));
  Guard guard(mutex_);
  contexts_.erase(context);
  if (!contexts_.empty() || of_threads_) return absl::OkStatus();
  if (node_ != nullptr) fusions_ = node_->devices().fusions();
  node_.reset();
  log_.SetSink(nullptr);
  log_.AbortOnFailure(false);
  return absl::OkStatus();
}

absl::Status Root::OpenForThreads(Logger logger) {
  Guard guard(mutex_);
  WEFT_ASSIGN_OR_RETURN(of_threads_, Admit(logger));
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<Node>> Root::node() {
  Guard guard(mutex_);
  if (node_ == nullptr) return NoInit();
  return node_;
}

bool Root::pretending() {
  Guard guard(mutex_);
  return node_ == nullptr && (!contexts_.empty() || of_threads_);
}

absl::StatusOr<Caller> Root::CallerWith(std::optional<Context*> context) {
  Guard guard(mutex_);
  if (node_ == nullptr && contexts_.empty() && !of_threads_) return NoInit();
  if (context) {
    if (!contexts_.contains(*context)) return UnknownContext();
    WEFT_ASSIGN_OR_RETURN(const Customs customs, (*context)->customs);
    return Caller{node_, AsOwner(*context), customs};
  }
  if (!of_threads_) return NoInit();
  // These versions have no init for each communicator, though NCCL reads its variables for each.
  WEFT_ASSIGN_OR_RETURN(const Customs customs, Judged(of_threads_->customs));
  return Caller{node_, {.key = pthread_self(), .retires = false}, customs};
}

const char* Root::Intern(const std::string& text) {
  Guard guard(mutex_);
  return strings_.insert(text).first->c_str();
}

absl::StatusOr<Context> Root::Admit(Logger logger) {
  log_.SetSink(SinkFor(logger));
  if (node_ == nullptr) {
    const Environment environment = Publisher::UsersEnvironment();
    if (const absl::Status started = StartNode(environment); !started.ok()) {
      // NCCL would only note it, and go on with another network.
      if (ValueOf(environment, "WEFT_REQUIRE").empty()) return MarkAlarming(started);
      const absl::Status refusal =
          AsRefusal(Annotate("WEFT_REQUIRE is set, and Weft cannot start", started));
      log_.Failure(refusal);
      return Context{refusal};
    }
  }
  if (const absl::Status met = startup::CheckRequirements(node_->outfit()); !met.ok()) {
    log_.Failure(AsRefusal(met));
    return Context{AsRefusal(met)};
  }
  if (const absl::Status given = node_->guidance().Give(publisher_, log_); !given.ok()) {
    return Context{AsRefusal(given)};
  }
  return Context{Customs()};
}

// Said only by listen and connect, since a job within one node makes neither call.
absl::StatusOr<Customs> Root::Judged(absl::StatusOr<Customs> customs) const {
  if (!customs.ok()) return customs;
  const absl::StatusOr<link::LlProtocols> allowed = node_->guidance().Judge();
  if (!allowed.ok()) return AsRefusal(allowed.status());
  customs->ll_protocols = *allowed;
  return customs;
}

absl::Status Root::StartNode(const Environment& environment) {
  WEFT_ASSIGN_OR_RETURN(node_, Node::Create(environment, publisher_, log_));
  node_->devices().MakeDormant(std::exchange(fusions_, {}));
  log_.AbortOnFailure(node_->outfit().settings.abort_on_error);
  return absl::OkStatus();
}

void Root::OnExit() {
  if (const auto node = Get().node(); node.ok()) (*node)->PrepareForExit();
}

}  // namespace weft::nccl
