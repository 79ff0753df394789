#include "nccl_api/rma_calls.h"

#include <bit>
#include <cstring>

#include "nccl_api/arguments.h"
#include "nccl_api/boundary.h"
#include "nccl_api/properties.h"
#include "nccl_api/root.h"

namespace weft::nccl::rma {
namespace {

using team::League;
using team::Team;

static_assert(sizeof(onesided::Card) == kHandleSize);

League& TheLeague() { return Root::Get().league(); }

// Validates the pointer. Only calls off the data path can afford this lookup.
absl::StatusOr<Team*> TeamAt(void* group) {
  auto* team = static_cast<Team*>(group);
  if (TheLeague().Has(team)) return team;
  return absl::InvalidArgumentError("the group is not from connect, or has been closed");
}

absl::StatusOr<std::vector<onesided::Card>> CardsAt(void** handles, int ranks, void** output) {
  WEFT_RETURN_IF_ERROR(NotNull({handles, output}));
  std::vector<onesided::Card> cards;
  for (const void* handle : std::span(handles, static_cast<size_t>(std::max(ranks, 0)))) {
    WEFT_RETURN_IF_ERROR(NotNull({handle}));
    std::memcpy(cards.emplace_back().data(), handle, kHandleSize);
  }
  return cards;
}

absl::StatusOr<team::Memory> MemoryAt(void* data, size_t size, int kind, uint64_t offset,
                                      int descriptor, uint64_t flags) {
  WEFT_RETURN_IF_ERROR(CheckKind(kind));
  team::Memory memory{.holds_signals = (flags & kStrictOrder) != 0};
  WEFT_ASSIGN_OR_RETURN(memory.bytes, RangeAt(data, size));
  if (descriptor != -1) {
    WEFT_ASSIGN_OR_RETURN(const auto dma_buf, DmaBufOf(data, kind, offset, descriptor));
    memory.on_gpu = onesided::GpuMemory{dma_buf};
  } else if (kind == kCudaMemory) {
    memory.on_gpu = onesided::GpuMemory{};
  }
  return memory;
}

absl::StatusOr<team::Signal> SignalOf(const Signalling& signalling) {
  const auto& [word, value, operation, strong] = signalling;
  if (operation == SignalOperation::kIncrement) return team::Signal{word, 1, strong};
  if (operation == SignalOperation::kAdd) return team::Signal{word, value, strong};
  return absl::InvalidArgumentError(
      absl::StrCat("there is no signal operation ", static_cast<uint32_t>(operation)));
}

}  // namespace

Result Init(void** context, uint64_t communicator, Logger logger) {
  Clear(context);
  const Result result = Perform("one-sided init", [&]() -> absl::Status {
    WEFT_RETURN_IF_ERROR(NotNull({context}));
    *context = Root::Get().OpenOneSided(logger, communicator);
    return absl::OkStatus();
  });
  // Declining is not logged as a failure: NCCL continues without the one-sided plugin.
  return result == Result::kSuccess && *context == nullptr ? Result::kInvalidUsage : result;
}

// Before 2.30 only a process's first communicator gets an init, and the rest pass a null context.
Result Finalize(void* context) {
  return Perform("one-sided finalize",
                 [&] { return Root::Get().CloseOneSided(static_cast<League::Sponsor*>(context)); });
}

Result CountDevices(int* count) {
  return Perform("one-sided devices", [&]() -> absl::Status {
    WEFT_RETURN_IF_ERROR(NotNull({count}));
    *count = 0;
    WEFT_ASSIGN_OR_RETURN(const team::Offer offer, Root::Get().offer());
    *count = offer.count();
    return absl::OkStatus();
  });
}

Result GetProperties(int device, Properties<12>* properties) {
  return Perform("one-sided getProperties", [&]() -> absl::Status {
    WEFT_RETURN_IF_ERROR(NotNull({properties}));
    WEFT_ASSIGN_OR_RETURN(const team::Offer offer, Root::Get().offer());
    WEFT_ASSIGN_OR_RETURN(*properties, DescribeOneSided(Root::Get(), offer, device));
    return absl::OkStatus();
  });
}

Result Listen(void* context, int device, void* handle, void** listener) {
  Clear(listener);
  return Perform("one-sided listen", [&]() -> absl::Status {
    WEFT_RETURN_IF_ERROR(NotNull({handle, listener}));
    WEFT_ASSIGN_OR_RETURN(const team::Offer offer, Root::Get().offer());
    WEFT_ASSIGN_OR_RETURN(const int index, offer.IndexOf(device));
    onesided::Card card{};
    WEFT_ASSIGN_OR_RETURN(*listener, TheLeague().Listen(static_cast<League::Sponsor*>(context),
                                                        offer.node(), index, card));
    std::memcpy(handle, card.data(), card.size());
    return absl::OkStatus();
  });
}

// After a failed setup, NCCL closes and deregisters null handles.

Result CloseListener(void* listener) {
  if (listener == nullptr) return Result::kSuccess;
  return Perform("one-sided closeListen",
                 [&] { return TheLeague().Close(static_cast<League::Listener*>(listener)); });
}

Result CloseGroup(void* group) {
  if (group == nullptr) return Result::kSuccess;
  return Perform("closeColl", [&] { return TheLeague().Close(static_cast<Team*>(group)); });
}

Result DestroyContext(void* context) {
  if (context == nullptr) return Result::kSuccess;
  return Perform("destroyContext", [&]() -> absl::Status {
    WEFT_ASSIGN_OR_RETURN(Team* const team, TeamAt(context));
    team->DropContexts();
    return absl::OkStatus();
  });
}

Result Deregister(void* group, void* window) {
  if (group == nullptr || window == nullptr) return Result::kSuccess;
  return Perform("deregMrSym", [&]() -> absl::Status {
    WEFT_ASSIGN_OR_RETURN(Team* const team, TeamAt(group));
    return team->Deregister(std::bit_cast<team::WindowId>(window));
  });
}

Result Connect(void** handles, int ranks, int rank, void* listener, void** group) {
  Clear(group);
  return Perform("one-sided connect", [&]() -> absl::Status {
    WEFT_ASSIGN_OR_RETURN(Team* const team,
                          TheLeague().Connect(static_cast<League::Listener*>(listener),
                                              CardsAt(handles, ranks, group), rank));
    *group = team;
    return absl::OkStatus();
  });
}

Result CreateContext(void* group, const ContextConfig14* config, void** context) {
  Clear(context);
  return Perform("createContext", [&]() -> absl::Status {
    WEFT_ASSIGN_OR_RETURN(Team* const team, TeamAt(group));
    if (config == nullptr || context == nullptr) return team->AddContexts(NotNull({nullptr}), -1);
    WEFT_RETURN_IF_ERROR(team->AddContexts(config->contexts, config->traffic_class));
    *context = team;
    return absl::OkStatus();
  });
}

Result Register(void* group, void* data, size_t size, int kind, uint64_t offset, int descriptor,
                uint64_t flags, void** window, std::optional<void**> for_kernels) {
  void** const second = for_kernels.value_or(window);
  Clear(window);
  Clear(second);
  return Perform("regMrSym", [&]() -> absl::Status {
    WEFT_ASSIGN_OR_RETURN(Team* const team, TeamAt(group));
    if (window == nullptr || second == nullptr) return team->Register(NotNull({nullptr})).status();
    WEFT_ASSIGN_OR_RETURN(const team::WindowId id,
                          team->Register(MemoryAt(data, size, kind, offset, descriptor, flags)));
    *window = *second = std::bit_cast<void*>(id);
    return absl::OkStatus();
  });
}

team::Place At(void* window, uint64_t offset) {
  return {std::bit_cast<team::WindowId>(window), offset};
}

Result Start(void* context, std::optional<int> index, team::Transfer transfer,
             const std::optional<Signalling>& signalling, void** request) {
  Clear(request);
  const char* call = transfer.gets ? "iget" : signalling ? "iputSignal" : "iput";
  return Perform(call, [&]() -> absl::Status {
    WEFT_RETURN_IF_ERROR(NotNull({context, request}));
    Team& team = *static_cast<Team*>(context);
    if (index) WEFT_RETURN_IF_ERROR(team.CheckContext(*index));
    if (signalling) {
      WEFT_ASSIGN_OR_RETURN(transfer.signal, SignalOf(*signalling));
    }
    WEFT_ASSIGN_OR_RETURN(const team::Ticket ticket, team.Start(transfer));
    *request = std::bit_cast<void*>(ticket);
    return absl::OkStatus();
  });
}

Result Flush(void* context, int index, void** request) {
  Clear(request);
  return Perform("one-sided iflush", [&]() -> absl::Status {
    WEFT_RETURN_IF_ERROR(NotNull({context, request}));
    Team& team = *static_cast<Team*>(context);
    WEFT_RETURN_IF_ERROR(team.CheckContext(index));
    if (const auto ticket = team.StartFlush()) *request = std::bit_cast<void*>(*ticket);
    return absl::OkStatus();
  });
}

Result Test(void* group, void* request, int* done) {
  team::Standing standing;
  const Result result = Perform("one-sided test", [&]() -> absl::Status {
    WEFT_RETURN_IF_ERROR(NotNull({group, request, done}));
    WEFT_ASSIGN_OR_RETURN(standing,
                          static_cast<Team*>(group)->Test(std::bit_cast<team::Ticket>(request)));
    return absl::OkStatus();
  });
  if (done != nullptr) *done = standing.done ? 1 : 0;
  return result != Result::kSuccess ? result : ResultOf(standing.blame);
}

// Returns no transfer errors: they would end NCCL's progress thread, which still has to call test.
Result Progress(void* context) {
  return Perform("one-sided progress", [&]() -> absl::Status {
    WEFT_RETURN_IF_ERROR(NotNull({context}));
    static_cast<Team*>(context)->Progress();
    return absl::OkStatus();
  });
}

Result QueryLastError(void* context, bool* failed) {
  return Perform("queryLastError", [&]() -> absl::Status {
    WEFT_RETURN_IF_ERROR(NotNull({context, failed}));
    // NCCL 2.30.3 and 2.30.4 pass their own context, whose first member is the collComm.
    const bool ours = TheLeague().Has(static_cast<Team*>(context));
    WEFT_ASSIGN_OR_RETURN(Team* const team, TeamAt(ours ? context : *static_cast<void**>(context)));
    *failed = team->failed();
    return absl::OkStatus();
  });
}

}  // namespace weft::nccl::rma
