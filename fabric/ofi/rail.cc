#include "fabric/ofi/rail.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/memory/memory.h"
#include "core/check.h"
#include "core/status.h"
#include "fabric/ofi/key_caching.h"

namespace weft::fabric {
namespace {

// Bounds a drain, because peers can keep sending as long as receives are reposted.
constexpr int kMaxPollsPerDrain = 4096;

std::string_view OperationNameIn(uint64_t flags) {
  if ((flags & FI_ATOMIC) != 0) return "an atomic";
  if ((flags & (FI_WRITE | FI_REMOTE_WRITE)) != 0) return "a write";
  if ((flags & FI_READ) != 0) return "a read";
  return (flags & FI_RECV) != 0 ? "a receive" : "a send";
}

}  // namespace

absl::StatusOr<std::unique_ptr<Rail>> Rail::Open(const Library& library, const Nic& nic,
                                                 Endpoints endpoints, const Settings& settings,
                                                 Log& log, uint32_t traffic_class) {
  auto rail = absl::WrapUnique(new Rail(library, nic, settings, log));
  // A separate data endpoint is useless if it can never be closed on its own.
  const size_t count = endpoints == Endpoints::kOne || nic.deferred_close ? 1 : 2;
  while (rail->endpoints_.size() < count) {
    const bool only_control = count == 2 && rail->endpoints_.empty();
    const bool low_latency =
        only_control && settings.use_low_latency_tc && nic.profile.low_latency_tc_allowed;
    EndpointOptions options = OptionsFor(nic);
    options.traffic_class = low_latency ? uint32_t{FI_TC_LOW_LATENCY} : traffic_class;
    if (!rail->endpoints_.empty()) options.queue_size = nic.profile.data_queue_size;
    WEFT_ASSIGN_OR_RETURN(auto domain, rail->DomainForNewEndpoint());
    WEFT_ASSIGN_OR_RETURN(auto endpoint,
                          Endpoint::Open(library, nic, std::move(domain), rail->keys_, options));
    rail->endpoints_.push_back(std::move(endpoint));
  }
  rail->control_domain_ = rail->control().domain_.get();
  rail->poll_data_separately_ = rail->data().domain_ != rail->control().domain_;
  return rail;
}

Rail::Rail(const Library& library, const Nic& nic, const Settings& settings, Log& log)
    : batch_(settings.cq_read_count),
      library_(library),
      nic_(nic),
      cq_size_(settings.cq_size),
      log_(log),
      keys_(MrRegistrar::KeyBits(*nic.info->domain_attr)) {}

Rail::~Rail() {
  CloseEndpoints();
  WaitUntilClosed();
}

absl::StatusOr<std::shared_ptr<DomainObjects>> Rail::DomainForNewEndpoint() {
  if (!endpoints_.empty() && !nic_.profile.close_blocks()) return control().domain_;
  WEFT_ASSIGN_OR_RETURN(auto domain,
                        DomainObjects::Open(library_, *nic_.info, cq_size_, FI_CQ_FORMAT_DATA,
                                            nic_.profile.needs_shared_receive_queue));
  WEFT_RETURN_IF_ERROR(DisableKeyCaching(library_, nic_, *domain.domain));
  if (nic_.profile.needs_event_queue) WEFT_RETURN_IF_ERROR(domain.OpenEventQueue(library_));
  return std::make_shared<DomainObjects>(std::move(domain));
}

absl::Status Rail::SetRemoteWriteHandler(RemoteWriteHandler& write_handler, uint8_t index) {
  write_handler_ = &write_handler;
  index_ = index;
  if (nic_.profile.immediate != ProviderProfile::Immediate::kInMessage) return absl::OkStatus();
  WEFT_ASSIGN_OR_RETURN(notifier_, WriteNotifier::Create(data(), write_handler, index));
  poll_data_separately_ = true;
  return absl::OkStatus();
}

void Rail::LogEqErrors() {
  if (!nic_.profile.needs_event_queue) return;
  for (const auto& endpoint : endpoints_) {
    if (!endpoint->is_open()) continue;
    fid_eq* eq = endpoint->domain_->eq.get();
    for (fi_eq_err_entry entry{}; fi_eq_readerr(eq, &entry, 0) > 0; entry = {}) {
      const absl::Status error = library_.Error(
          absl::StrCat("the provider's own traffic failed (its code ", entry.prov_errno, ")"),
          entry.err);
      log_.WarnOnce(absl::StrCat(nic_.name, ": ", error.message()));
    }
  }
}

bool Rail::CloseData() {
  if (!closer_.TryClose(data(), [this] { Drain(); })) return false;
  if (notifier_) notifier_->OnClosed();
  return true;
}

absl::Status Rail::ReopenData(MrRegistrar::RebindScope scope) {
  WEFT_ASSIGN_OR_RETURN(const auto domain, DomainForNewEndpoint());
  return data().Reopen(domain, scope);
}

absl::StatusOr<Endpoint*> Rail::OpenAuxEndpoint() {
  WEFT_ASSIGN_OR_RETURN(
      auto aux, Endpoint::Open(library_, nic_, control().domain_, keys_, control().options_));
  return aux_endpoints_.emplace_back(std::move(aux)).get();
}

void Rail::CloseAuxEndpoint(Endpoint& aux, absl::FunctionRef<void()> release) {
  Check(closer_.TryClose(aux, [this] { Drain(); }),
        "no memory is registered with an auxiliary endpoint");
  release();
  std::erase_if(aux_endpoints_, [&aux](const auto& candidate) { return candidate.get() == &aux; });
}

void Rail::CloseEndpoints(Closer::Traffic traffic) {
  if (std::exchange(close_started_, true) || endpoints_.empty()) return;
  std::vector<Endpoint*> all;
  for (const auto* list : {&endpoints_, &aux_endpoints_}) {
    for (const auto& endpoint : *list) all.push_back(endpoint.get());
  }
  closer_.CloseAll(all, traffic);
}

void Rail::Drain() {
  for (int i = 0; i < kMaxPollsPerDrain && Poll() > 0; ++i) {
  }
}

ssize_t Rail::PollData(ssize_t control_count) {
  if (notifier_) notifier_->Progress();
  if (!data().is_open() || data().domain_.get() == control_domain_) return control_count;
  const ssize_t data_count = PollCq(*data().domain_);
  return control_count < 0 || data_count < 0 ? std::min(control_count, data_count)
                                             : control_count + data_count;
}

ssize_t Rail::Dispatch(DomainObjects& domain, ssize_t count) {
  for (ssize_t total = 0;; count = ReadCq(domain)) {
    if (count < 0) [[unlikely]] {
      if (count == -FI_EAVAIL) count = DispatchError(domain);
      if (count == -FI_EAGAIN) return total;
      if (count < 0) {
        cq_failure_ = library_.Error("fi_cq_read", count);
        return count;
      }
      ++total;
      continue;
    }
    for (const fi_cq_data_entry& entry : std::span(batch_.data(), static_cast<size_t>(count))) {
      // A remote write's op_context is meaningless, and some providers report completions for
      // injects, which have no context.
      if ((entry.flags & FI_REMOTE_WRITE) != 0) {
        if (write_handler_ != nullptr) write_handler_->OnRemoteWrite(index_, entry.data, entry.len);
      } else if (auto* operation = static_cast<OpContext*>(entry.op_context)) [[likely]] {
        --domain.pending_ops;
        operation->handler(*operation, entry.len, nullptr);
      }
    }
    total += count;
    // A short batch means that the CQ is empty, and on tcp another read would cost a system call.
    if (static_cast<size_t>(count) < batch_.size()) return total;
  }
}

ssize_t Rail::DispatchError(DomainObjects& domain) {
  fid_cq& cq = *domain.cq;
  fi_cq_err_entry entry{};
  const ssize_t count = domain.ReadError(entry);
  if (count <= 0) return count == 0 ? -FI_EAGAIN : count;

  std::string what = absl::StrCat(OperationNameIn(entry.flags), " failed");
  // Over IP, prov_errno is only whatever errno happened to hold.
  if (!nic_.profile.over_ip && entry.prov_errno != 0) {
    std::array<char, 256> text{};
    const char* detail =
        fi_cq_strerror(&cq, entry.prov_errno, entry.err_data, text.data(), text.size() - 1);
    if (detail != nullptr) absl::StrAppend(&what, " (", Printable(detail), ")");
  }
  const OpError error{std::abs(entry.err), library_.Error(what, entry.err)};
  auto* operation = static_cast<OpContext*>(entry.op_context);
  if (operation != nullptr && (entry.flags & FI_REMOTE_WRITE) == 0) {
    --domain.pending_ops;
    operation->handler(*operation, 0, &error);
  } else if (const auto text = absl::StrCat(nic_.name, ": ", error.status.message());
             log_.IsFirstOccurrence(text)) {
    // Info only: the protocol detects the missing message, and its report can name the peer.
    log_.Info(text);
  }
  return count;
}

}  // namespace weft::fabric
