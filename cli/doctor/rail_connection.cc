#include "cli/doctor/rail_connection.h"

#include <sched.h>

#include <array>

#include "cli/doctor/captured_log.h"

namespace weft::doctor {
namespace {

// The data path returns only a result code, so the reason is taken from its last warning.
absl::Status StatusOf(ResultCode code) {
  if (code == ResultCode::kSuccess) return absl::OkStatus();
  const std::vector<std::string> warnings = CapturedLog::Instance().TakeWarnings();
  return absl::UnavailableError(warnings.empty() ? "a transfer failed" : warnings.back());
}

// Returns the size if the request is done.
absl::StatusOr<std::optional<size_t>> SizeIfDone(RequestHandle handle) {
  if (handle.done()) return handle.done_size();
  int done = 0;
  int size = 0;
  WEFT_RETURN_IF_ERROR(StatusOf(handle.request().comm.Test({done, &size}, handle.request())));
  return done != 0 ? std::optional(static_cast<size_t>(size)) : std::nullopt;
}

}  // namespace

absl::StatusOr<std::unique_ptr<RailConnection>> RailConnection::Create() {
  Environment environment = RuntimeEnvironment();
  environment["WEFT_RAILS"] = "1";
  environment["WEFT_STANDBY"] = "off";
  // A CUDA context takes seconds, and the messages are in host memory.
  environment["WEFT_DISABLE_GDR"] = "on";
  // Neither a maxRecvs mismatch (reported separately) nor a short peer timeout may end the test.
  environment["WEFT_MAX_RECVS"] = "1";
  environment["WEFT_PEER_TIMEOUT"] = "0";
  // The benchmark verifies the data itself.
  environment["WEFT_CHECKSUM"] = "off";
  CapturedLog& captured = CapturedLog::Instance();
  WEFT_ASSIGN_OR_RETURN(MappedPages memory, MappedPages::Map(2 * kDepth * kMaxMessageSize));
  WEFT_ASSIGN_OR_RETURN(auto runtime,
                        Runtime::Create(environment, captured.env_injector(), captured.log()));
  return std::make_unique<RailConnection>(std::move(memory), std::move(runtime));
}

absl::StatusOr<std::string> RailConnection::Listen(std::string_view nic) {
  runtime_->CloseWorkers(worker_key_);
  DeviceTable& devices = runtime_->devices();
  for (device_ = 0; device_ < devices.Count(); ++device_) {
    if (devices.At(device_)->Name() != nic) continue;
    std::array<char, control::kHandleSize> handle{};
    WEFT_ASSIGN_OR_RETURN(listener_, runtime_->Listen(worker_key_, {}, device_,
                                                      std::as_writable_bytes(std::span(handle))));
    return std::string(handle.data(), handle.size());
  }
  return absl::NotFoundError("the NIC has disappeared since init");
}

absl::Status RailConnection::Connect(std::string_view handle, Duration idle_timeout) {
  std::array<char, control::kHandleSize> theirs{};
  handle.copy(theirs.data(), theirs.size());
  idle_timeout_ = idle_timeout;
  idle_since_.reset();
  out_ = {.memory = memory_.bytes().first(kDepth * kMaxMessageSize)};
  in_ = {.memory = memory_.bytes().last(kDepth * kMaxMessageSize)};
  while (out_.comm == nullptr || in_.comm == nullptr) {
    if (out_.comm == nullptr) {
      WEFT_ASSIGN_OR_RETURN(
          out_.comm, runtime_->Connect(worker_key_, {}, device_, std::as_bytes(std::span(theirs))));
    }
    if (in_.comm == nullptr) {
      WEFT_ASSIGN_OR_RETURN(in_.comm, listener_->manager.Accept(*listener_));
    }
    WEFT_RETURN_IF_ERROR(YieldOrTimeOut(out_.comm != nullptr && in_.comm != nullptr));
  }
  for (CommState* state : {&out_, &in_}) {
    WEFT_ASSIGN_OR_RETURN(state->mhandle, state->comm->resources().mr_table.Register(
                                              state->comm->direction(), state->memory));
  }
  return absl::OkStatus();
}

absl::Status RailConnection::Send(uint64_t count, size_t size, Filler fill) {
  return Transfer(out_, count, size, fill, [](uint64_t, auto) { return absl::OkStatus(); });
}

absl::Status RailConnection::Receive(uint64_t count, size_t size, Checker check) {
  return Transfer(in_, count, size, [](uint64_t, auto) {}, check);
}

absl::Status RailConnection::Transfer(const CommState& state, uint64_t count, size_t size,
                                      Filler fill, Checker check) {
  const auto call = &state == &out_ ? &Comm::Send : &Comm::Receive;
  const auto post = [&](uint64_t message, void** request) {
    const std::span<std::byte> bytes = state.Slot(message, size);
    fill(message, bytes);
    return StatusOf((state.comm->*call)(bytes.data(), size, 0, state.mhandle, *request));
  };
  const auto test = [&](uint64_t message, void* request) -> absl::StatusOr<bool> {
    WEFT_ASSIGN_OR_RETURN(const auto transferred, SizeIfDone(RequestHandle::FromRaw(request)));
    if (!transferred) return false;
    if (*transferred != size) {
      return absl::DataLossError(
          absl::StrCat("a message of ", size, " bytes arrived with ", *transferred));
    }
    WEFT_RETURN_IF_ERROR(check(message, state.Slot(message, size)));
    return true;
  };
  for (driver::ProxyLoop loop(count); !loop.finished();) {
    WEFT_ASSIGN_OR_RETURN(const bool progressed, loop.Step(post, test));
    WEFT_RETURN_IF_ERROR(YieldOrTimeOut(progressed));
  }
  return absl::OkStatus();
}

absl::Status RailConnection::YieldOrTimeOut(bool progressed) {
  if (progressed) {
    idle_since_.reset();
    return absl::OkStatus();
  }
  // The other side may be on this host, and need this core.
  sched_yield();
  const Instant now = Clock::now();
  if (!idle_since_) idle_since_ = now;
  if (now - *idle_since_ <= idle_timeout_) return absl::OkStatus();
  return absl::DeadlineExceededError(absl::StrCat("no answer for ", FormatDuration(idle_timeout_)));
}

}  // namespace weft::doctor
