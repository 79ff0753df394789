#include "fabric/rail.h"

#include <array>
#include <utility>

#include "absl/memory/memory.h"
#include "core/random.h"
#include "core/status.h"

namespace weft::fabric {
namespace {

constexpr int kPollsForLastWrites = 128;

struct Remains {
  DomainObjects domain;
  std::vector<EndpointObjects> endpoints;
};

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
  WEFT_ASSIGN_OR_RETURN(
      auto objects, DomainObjects::Open(library, *nic.info, settings.cq_size, FI_CQ_FORMAT_DATA));
  if (nic.profile.needs_event_queue) WEFT_RETURN_IF_ERROR(objects.OpenEventQueue(library));
  auto rail = absl::WrapUnique(new Rail(library, nic, settings, log, std::move(objects)));
  // An endpoint that can never be closed alone gains nothing by being apart.
  const size_t count = endpoints == Endpoints::kOne || nic.graveyard ? 1 : 2;
  while (rail->endpoints_.size() < count) {
    const bool only_control = count == 2 && rail->endpoints_.empty();
    const bool urgent =
        only_control && settings.use_low_latency_tc && nic.profile.low_latency_is_open;
    WEFT_ASSIGN_OR_RETURN(auto endpoint,
                          Endpoint::Open(library, nic, rail->objects_, rail->keys_,
                                         urgent ? uint32_t{FI_TC_LOW_LATENCY} : traffic_class));
    rail->endpoints_.push_back(std::move(endpoint));
  }
  return rail;
}

Rail::Rail(const Library& library, const Nic& nic, const Settings& settings, Log& log,
           DomainObjects objects)
    : library_(library),
      nic_(nic),
      log_(log),
      objects_(std::move(objects)),
      // Another rank may get the address of a closed endpoint, and with it a late write.
      keys_(Registrar::KeyBits(*nic.info->domain_attr), static_cast<uint32_t>(RandomWord())),
      batch_(settings.cq_read_count) {
  if (nic_.graveyard) nic_.graveyard->CountLiving();
}

Rail::~Rail() {
  Shut();
  if (!nic_.graveyard) return;
  auto remains = std::make_shared<Remains>(std::move(objects_));
  for (const auto& endpoint : endpoints_)
    remains->endpoints.push_back(std::move(endpoint->objects_));
  endpoints_.clear();
  nic_.graveyard->Bury(std::move(remains));
}

void Rail::LogEvents() {
  if (objects_.events == nullptr) return;
  for (fi_eq_err_entry entry{}; fi_eq_readerr(objects_.events.get(), &entry, 0) > 0; entry = {}) {
    const absl::Status error = library_.Error(
        absl::StrCat("the provider's own traffic failed (its code ", entry.prov_errno, ")"),
        entry.err);
    log_.WarnOnce(absl::StrCat(nic_.name, ": ", error.message()));
  }
}

bool Rail::CloseData() {
  // Writes that are done at their source must be seen first, and a keeper may have polled little.
  for (int i = 0; !nic_.profile.confirms_delivery && i < kPollsForLastWrites; ++i) Poll();
  if (!data().registrar_.TryUnbind()) return false;
  data().objects_.endpoint.reset();
  EmptyQueue();
  return true;
}

absl::Status Rail::ReopenData(Registrar::Regions regions) {
  return data().Reopen(objects_, regions);
}

absl::StatusOr<Endpoint*> Rail::OpenScout() {
  WEFT_ASSIGN_OR_RETURN(auto scout,
                        Endpoint::Open(library_, nic_, objects_, keys_, control().traffic_class_));
  return scouts_.emplace_back(std::move(scout)).get();
}

void Rail::CloseScout(Endpoint& scout, absl::FunctionRef<void()> let_go) {
  scout.objects_.endpoint.reset();
  EmptyQueue();
  let_go();
  std::erase_if(scouts_, [&scout](const auto& own) { return own.get() == &scout; });
}

// tcp reports the operations that closing has dropped, so their contexts must live until then.
void Rail::EmptyQueue() {
  while (Poll() > 0) {
  }
}

void Rail::Shut() {
  for (const auto& scout : scouts_) scout->objects_.endpoint.reset();
  for (const auto& endpoint : endpoints_) {
    endpoint->registrar_.ReleaseEndpoint();
    // shm writes to a buffer only while it is polled, so not polling does as much as closing.
    if (!nic_.graveyard) endpoint->objects_.endpoint.reset();
  }
}

ssize_t Rail::Dispatch(ssize_t count) {
  for (ssize_t total = 0;; count = Read()) {
    if (count < 0) [[unlikely]] {
      if (count == -FI_EAVAIL) count = DispatchError();
      if (count == -FI_EAGAIN) return total;
      if (count < 0) {
        queue_failure_ = library_.Error("fi_cq_read", count);
        return count;
      }
      ++total;
      continue;
    }
    for (const fi_cq_data_entry& entry : std::span(batch_.data(), static_cast<size_t>(count))) {
      // The context of a peer's write means nothing, and some providers report an injected
      // message, which has none.
      if ((entry.flags & FI_REMOTE_WRITE) != 0) {
        if (listener_ != nullptr) listener_->OnWritten(index_, entry.data, entry.len);
      } else if (auto* operation = static_cast<Operation*>(entry.op_context)) [[likely]] {
        operation->handler(*operation, entry.len, nullptr);
      }
    }
    total += count;
    // A short batch emptied the queue, and on tcp reading again would cost a system call.
    if (static_cast<size_t>(count) < batch_.size()) return total;
  }
}

ssize_t Rail::DispatchError() {
  fi_cq_err_entry entry{};
  const ssize_t count = fi_cq_readerr(objects_.queue.get(), &entry, 0);
  if (count <= 0) return count == 0 ? -FI_EAGAIN : count;

  std::string what = absl::StrCat(OperationNameIn(entry.flags), " failed");
  // Over IP the provider's own code is merely whatever errno held.
  if (!nic_.profile.over_ip && entry.prov_errno != 0) {
    std::array<char, 256> text{};
    const char* detail = fi_cq_strerror(objects_.queue.get(), entry.prov_errno, entry.err_data,
                                        text.data(), text.size() - 1);
    if (detail != nullptr) absl::StrAppend(&what, " (", Printable(detail), ")");
  }
  const OperationError error{std::abs(entry.err), library_.Error(what, entry.err)};
  auto* operation = static_cast<Operation*>(entry.op_context);
  if (operation != nullptr && (entry.flags & FI_REMOTE_WRITE) == 0) {
    operation->handler(*operation, 0, &error);
  } else if (const auto text = absl::StrCat(nic_.name, ": ", error.status.message());
             log_.IsFirst(text)) {
    // Whoever misses the message finds that out, and knows the peer.
    log_.Info(text);
  }
  return count;
}

}  // namespace weft::fabric
