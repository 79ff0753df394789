#include "nccl_api/root.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <utility>

#include "absl/memory/memory.h"
#include "absl/strings/match.h"
#include "nccl_api/library_alias.h"
#include "protocols/startup/nccl_environment.h"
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

std::optional<const char*> NameAnsweringTo(std::string_view wanted) {
  for (const char* name : {"Weft", "Libfabric", "AWS Libfabric", "OFI"}) {
    if (absl::EqualsIgnoreCase(wanted, name)) return name;
  }
  return std::nullopt;
}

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

absl::StatusOr<Context*> Root::OpenContext(Logger logger, uint64_t communicator,
                                           int traffic_class) {
  Guard guard(mutex_);
  WEFT_ASSIGN_OR_RETURN(Context context, Admit(logger));
  context.communicator = communicator;
  context.customs = Judged(context.customs);
  if (context.customs.ok()) context.customs->traffic_class = traffic_class;
  return contexts_.insert(std::make_unique<Context>(std::move(context))).first->get();
}

absl::Status Root::CloseContext(Context* context) {
  {
    Guard guard(mutex_);
    if (!contexts_.contains(context)) return UnknownContext();
  }
  // Outside the lock, since closing may wait for peers while other ranks connect.
  if (const auto retiring_from = node(); retiring_from.ok())
    (*retiring_from)->Retire(AsOwner(context));
  Guard guard(mutex_);
  contexts_.erase(context);
  if (!contexts_.empty() || of_threads_) return absl::OkStatus();
  if (node_ != nullptr) fusions_ = node_->devices().fusions();
  node_.reset();
  ReleaseIfUnused();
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
  // Versions before 11 have no init per communicator, yet NCCL rereads its variables for each.
  WEFT_ASSIGN_OR_RETURN(const Customs customs, Judged(of_threads_->customs));
  return Caller{node_, {.key = pthread_self(), .retires = false}, customs};
}

team::League::Sponsor* Root::OpenOneSided(Logger logger, uint64_t communicator) {
  Guard guard(mutex_);
  log_.SetSink(SinkFor(logger));
  if (!CurrentOffer().ok()) {
    ReleaseIfUnused();
    return nullptr;
  }
  one_sided_has_started_ = true;
  // createContext's traffic class comes after the endpoints are open, so use that of the net init.
  int traffic_class = -1;
  for (const auto& context : contexts_) {
    if (context->communicator != communicator || !context->customs.ok()) continue;
    traffic_class = context->customs->traffic_class;
  }
  return league_.AddSponsor(traffic_class);
}

absl::Status Root::CloseOneSided(const team::League::Sponsor* sponsor) {
  if (sponsor != nullptr) WEFT_RETURN_IF_ERROR(league_.Remove(sponsor));
  Guard guard(mutex_);
  ReleaseIfUnused();
  return absl::OkStatus();
}

// Creates the devices again if needed: NCCL 2.29.7 may keep using other communicators after it has
// finalized the one that called init.
absl::StatusOr<team::Offer> Root::offer() {
  Guard guard(mutex_);
  if (!one_sided_has_started_) return NoInit();
  return CurrentOffer();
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
      // After a failed init NCCL falls back to another network, so WEFT_REQUIRE defers the failure.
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
  const std::optional<int> version = startup::NcclVersionOf(reinterpret_cast<const void*>(logger));
  if (version && ForgetsPluginName(*version)) {
    if (const absl::Status aliased = AliasAsDefaultPlugin(); !aliased.ok()) {
      log_.WarnOnce(
          absl::StrCat("this NCCL will not find Weft again after its last communicator ",
                       "has ended; set NCCL_NET_PLUGIN_REF_COUNT=1: ", aliased.message()));
    }
  }
  if (const absl::Status given = node_->guidance().Give(publisher_, log_, version); !given.ok()) {
    return Context{AsRefusal(given)};
  }
  return Context{Customs()};
}

// Only listen and connect report an error from here, since a single-node job calls neither.
absl::StatusOr<Customs> Root::Judged(absl::StatusOr<Customs> customs) const {
  if (!customs.ok()) return customs;
  const absl::StatusOr<link::LlProtocols> allowed = node_->guidance().Judge();
  if (!allowed.ok()) return AsRefusal(allowed.status());
  customs->ll_protocols = *allowed;
  return customs;
}

absl::Status Root::StartNode(const Environment& environment) {
  WEFT_ASSIGN_OR_RETURN(node_, Node::Create(environment, publisher_, log_));
  numbers_.ApplyTo(*node_, /*may_add=*/fusions_.empty());
  node_->devices().MakeDormant(std::exchange(fusions_, {}));
  log_.AbortOnFailure(node_->outfit().settings.abort_on_error);
  return absl::OkStatus();
}

const absl::StatusOr<team::Offer>& Root::CurrentOffer() {
  if (offer_) return *offer_;
  const absl::StatusOr<team::Offer>& offer = offer_.emplace(MakeOffer());
  if (offer.ok()) {
    log_.Info("NCCL's one-sided interfaces, GIN and RMA, are on");
  } else {
    // Most jobs never use them, so nothing goes to stderr.
    const std::string text = absl::StrCat("NCCL's one-sided interfaces, GIN and RMA, are off: ",
                                          offer.status().message());
    IsAlarming(offer.status()) ? log_.Warn(text) : log_.Info(text);
  }
  return offer;
}

absl::StatusOr<team::Offer> Root::MakeOffer() {
  const Environment environment = Publisher::UsersEnvironment();
  if (node_ == nullptr && (!contexts_.empty() || of_threads_)) {
    return absl::FailedPreconditionError("Weft could not start");
  }
  // Some NCCL releases fail on a GIN type that was not requested, and others use it anyway.
  const std::string_view kind = ValueOf(environment, "NCCL_GIN_TYPE");
  if (!kind.empty() && kind != "-1" && kind != "2") {
    return absl::CancelledError("NCCL_GIN_TYPE asks for another kind than the host proxy, 2");
  }
  // NCCL looks for GIN and RMA in a net plugin even if NCCL_NET has made it skip that plugin.
  const std::string_view network = ValueOf(environment, "NCCL_NET");
  if (node_ == nullptr && !network.empty() && !NameAnsweringTo(network) &&
      ValueOf(environment, "NCCL_GIN_PLUGIN").empty() &&
      ValueOf(environment, "NCCL_RMA_PLUGIN").empty()) {
    return absl::CancelledError("NCCL_NET names another network");
  }
  return team::Offer::Make(node_, environment, publisher_, log_, one_sided_numbers_);
}

void Root::ReleaseIfUnused() {
  if (!contexts_.empty() || of_threads_ || !league_.empty()) return;
  offer_.reset();
  log_.SetSink(nullptr);
  log_.AbortOnFailure(false);
}

void Root::OnExit() {
  Root& root = Get();
  std::shared_ptr<Node> for_messages;
  std::shared_ptr<Node> one_sided;
  {
    Guard guard(root.mutex_);
    for_messages = root.node_;
    if (root.offer_ && root.offer_->ok()) one_sided = (*root.offer_)->node();
  }
  if (one_sided != nullptr && one_sided != for_messages) one_sided->PrepareForExit();
  if (for_messages != nullptr) for_messages->PrepareForExit();
}

}  // namespace weft::nccl
