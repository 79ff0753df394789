#include "cli/doctor/rail_end.h"

#include <sched.h>

#include "cli/doctor/journal.h"

namespace weft::doctor {
namespace {

// The data path returns only a result code, so the reason is taken from its last warning.
absl::Status StatusOf(Blame blame) {
  if (blame == Blame::kNone) return absl::OkStatus();
  const std::vector<std::string> warnings = Journal::OfThisProcess().TakeWarnings();
  return absl::UnavailableError(warnings.empty() ? "a transfer failed" : warnings.back());
}

// Returns the size if the request is done.
absl::StatusOr<std::optional<size_t>> SizeIfDone(Ticket ticket) {
  if (ticket.done()) return ticket.done_size();
  int done = 0;
  int size = 0;
  WEFT_RETURN_IF_ERROR(StatusOf(ticket.request().comm.Test({done, &size}, ticket.request())));
  return done != 0 ? std::optional(static_cast<size_t>(size)) : std::nullopt;
}

}  // namespace

absl::StatusOr<std::unique_ptr<RailEnd>> RailEnd::Start() {
  Environment environment = EnvironmentForANode();
  environment["WEFT_RAILS"] = "1";
  environment["WEFT_STANDBY"] = "off";
  // A CUDA context takes seconds, and the messages are in host memory.
  environment["WEFT_DISABLE_GDR"] = "on";
  // Neither a maxRecvs mismatch (reported separately) nor a short peer timeout may end the test.
  environment["WEFT_MAX_RECVS"] = "1";
  environment["WEFT_PEER_TIMEOUT"] = "0";
  // The benchmark verifies the data itself.
  environment["WEFT_CHECKSUM"] = "off";
  Journal& journal = Journal::OfThisProcess();
  WEFT_ASSIGN_OR_RETURN(Pages memory, Pages::Map(2 * kDepth * kLargestMessage));
  WEFT_ASSIGN_OR_RETURN(auto node, Node::Create(environment, journal.publisher(), journal.log()));
  return std::make_unique<RailEnd>(std::move(memory), std::move(node));
}

absl::StatusOr<std::string> RailEnd::Listen(std::string_view nic) {
  node_->Retire(owner_);
  Devices& devices = node_->devices();
  for (device_ = 0; device_ < devices.Count(); ++device_) {
    if (devices.At(device_)->Name() != nic) continue;
    std::array<char, link::kHandleSize> handle{};
    WEFT_ASSIGN_OR_RETURN(
        listener_, node_->Listen(owner_, {}, device_, std::as_writable_bytes(std::span(handle))));
    return std::string(handle.data(), handle.size());
  }
  return absl::NotFoundError("it has gone since the start");
}

absl::Status RailEnd::Connect(std::string_view handle, Duration patience) {
  std::array<char, link::kHandleSize> theirs{};
  handle.copy(theirs.data(), theirs.size());
  patience_ = patience;
  idle_since_.reset();
  out_ = {.memory = memory_.bytes().first(kDepth * kLargestMessage)};
  in_ = {.memory = memory_.bytes().last(kDepth * kLargestMessage)};
  while (out_.comm == nullptr || in_.comm == nullptr) {
    if (out_.comm == nullptr) {
      WEFT_ASSIGN_OR_RETURN(out_.comm,
                            node_->Connect(owner_, {}, device_, std::as_bytes(std::span(theirs))));
    }
    if (in_.comm == nullptr) {
      WEFT_ASSIGN_OR_RETURN(in_.comm, listener_->station.Accept(*listener_));
    }
    WEFT_RETURN_IF_ERROR(Pace(out_.comm != nullptr && in_.comm != nullptr));
  }
  for (Way* way : {&out_, &in_}) {
    WEFT_ASSIGN_OR_RETURN(way->registration,
                          way->comm->station().Register(*way->comm, way->memory));
  }
  return absl::OkStatus();
}

absl::Status RailEnd::Send(uint64_t count, size_t size, Filler fill) {
  return Move(out_, count, size, fill, [](uint64_t, auto) { return absl::OkStatus(); });
}

absl::Status RailEnd::Receive(uint64_t count, size_t size, Checker check) {
  return Move(in_, count, size, [](uint64_t, auto) {}, check);
}

absl::Status RailEnd::Move(const Way& way, uint64_t count, size_t size, Filler fill,
                           Checker check) {
  const auto post = &way == &out_ ? &Comm::Send : &Comm::Receive;
  std::array<void*, kDepth> tickets{};
  for (uint64_t filled = 0, posted = 0, done = 0; done < count;) {
    const uint64_t before = posted + done;
    if (posted < count && posted - done < kDepth) {
      const std::span<std::byte> bytes = way.Slot(posted, size);
      if (filled == posted) fill(filled++, bytes);
      void*& ticket = tickets[posted % kDepth];
      WEFT_RETURN_IF_ERROR(
          StatusOf((way.comm->*post)(bytes.data(), size, 0, way.registration, ticket)));
      if (ticket != nullptr) ++posted;
    }
    if (done < posted) {
      WEFT_ASSIGN_OR_RETURN(const auto moved, SizeIfDone(Ticket::FromRaw(tickets[done % kDepth])));
      if (moved && *moved != size) {
        return absl::DataLossError(
            absl::StrCat("a message of ", size, " bytes arrived with ", *moved));
      }
      if (moved) {
        WEFT_RETURN_IF_ERROR(check(done, way.Slot(done, size)));
        ++done;
      }
    }
    WEFT_RETURN_IF_ERROR(Pace(posted + done != before));
  }
  return absl::OkStatus();
}

absl::Status RailEnd::Pace(bool progressed) {
  if (progressed) {
    idle_since_.reset();
    return absl::OkStatus();
  }
  // The other side may be on this host, and need this core.
  sched_yield();
  const Instant now = Clock::now();
  if (!idle_since_) idle_since_ = now;
  if (now - *idle_since_ <= patience_) return absl::OkStatus();
  return absl::DeadlineExceededError(absl::StrCat("no answer for ", FormatDuration(patience_)));
}

}  // namespace weft::doctor
