#include "cli/check/harness/test_comm.h"

#include <array>
#include <bit>
#include <utility>

#include "cli/driver/payload.h"

namespace weft::check {
namespace {

// The length of the sizes array that NCCL passes to test.
constexpr size_t kSizesCapacity = 64;
constexpr int kUnwritten = -1;

// NCCL ignores *request after an error, so only pedantic mode checks it then.
Result CheckRequestWritten(const char* call, Result result, const void* request) {
  if (request == StalePointer() && (result == Result::kSuccess || IsPedantic())) {
    Fail(absl::StrCat(call, " did not set *request"));
  }
  return result;
}

void ReportIfError(const char* call, Result result) {
  if (result == Result::kSuccess) return;
  FailureHandler::Current().FailNoThrow(
      std::string(driver::ErrorFromResult(call, result).message()));
}

}  // namespace

void* StalePointer() { return std::bit_cast<void*>(uintptr_t{0x50}); }

TestComm::TestComm(Plugin& plugin, void* comm, bool sending, std::unique_ptr<TestBuffer> buffer)
    : plugin_(plugin), comm_(comm), sending_(sending), buffer_(std::move(buffer)) {
  RequireOk("regMr", buffer_->Register(plugin_, comm_, &mhandle_));
  Require(mhandle_ != nullptr || !IsPedantic(), "regMr returned no handle");
}

void TestComm::Fill(size_t offset, size_t size, uint64_t seed) {
  driver::FillPattern(bytes().subspan(offset, size), seed);
}

bool TestComm::HasPattern(size_t offset, size_t size, uint64_t seed) const {
  return driver::MatchesPattern(bytes().subspan(offset, size), seed);
}

Result TestComm::TryPost(size_t offset, size_t size, void** request, int tag) {
  *request = StalePointer();
  std::byte* data = address() + offset;
  const Result result = sending_ ? plugin_.Send(comm_, data, size, mhandle_, request, tag)
                                 : plugin_.Receive(comm_, data, size, mhandle_, request, tag);
  return CheckRequestWritten(post_call_name(), result, *request);
}

Result TestComm::TryPostGroup(const std::vector<RecvSlot>& group, void** request) {
  *request = StalePointer();
  const Result result = plugin_.ReceiveGroup(comm_, BuffersAt(group), request);
  return CheckRequestWritten("irecv", result, *request);
}

void* TestComm::PostUntilAccepted(absl::FunctionRef<Result(void** request)> post) {
  void* request = nullptr;
  const auto accepted = [&] {
    RequireOk(post_call_name(), post(&request));
    return request != nullptr;
  };
  if (accepted()) return request;
  Require(!IsPedantic(), "the plugin returned no request");
  check::Await(sending_ ? "isend to return a request" : "irecv to return a request", accepted);
  return request;
}

void* TestComm::Post(size_t offset, size_t size, int tag) {
  return PostUntilAccepted([&](void** request) { return TryPost(offset, size, request, tag); });
}

void* TestComm::Send(size_t offset, size_t size, uint64_t seed, int tag) {
  Fill(offset, size, seed);
  return Post(offset, size, tag);
}

void* TestComm::PostGroup(const std::vector<RecvSlot>& group) {
  return PostUntilAccepted([&](void** request) { return TryPostGroup(group, request); });
}

std::vector<Plugin::Buffer> TestComm::BuffersAt(const std::vector<RecvSlot>& group) const {
  std::vector<Plugin::Buffer> buffers;
  buffers.reserve(group.size());
  for (const RecvSlot& slot : group) {
    buffers.push_back({address() + slot.offset, slot.size, slot.tag, mhandle_});
  }
  return buffers;
}

std::optional<RequestResult> TestComm::Test(void* request) {
  int done = kUnwritten;
  std::array<int, kSizesCapacity> sizes = {0, kUnwritten};
  const Result result = plugin_.Test(request, &done, sizes.data());
  if (result == Result::kSuccess || IsPedantic()) {
    Require(done != kUnwritten, "test did not set *done");
  }
  Require(done == 0 || done == 1 || !IsPedantic(), "test set *done to neither 0 nor 1");
  Require(sizes[1] == kUnwritten || !(sending_ || IsPedantic()), "test wrote more than one size");
  if (result == Result::kSuccess && done == 0) return std::nullopt;
  if (result == Result::kSuccess && !sending_) {
    RequireOk("irecvConsumed", plugin_.ReceiveConsumed(comm_, 1, request));
  }
  return RequestResult{result, static_cast<size_t>(sizes[0])};
}

RequestResult TestComm::Await(void* request) {
  RequestResult outcome{};
  check::Await(sending_ ? "a send to complete" : "a receive to complete", [&] {
    const std::optional<RequestResult> polled = Test(request);
    if (polled) outcome = *polled;
    return polled.has_value();
  });
  return outcome;
}

size_t TestComm::Complete(void* request, SourceLocation where) {
  const RequestResult outcome = Await(request);
  RequireOk("test", outcome.result, where);
  return outcome.size;
}

std::vector<size_t> TestComm::CompleteGroup(void* request, size_t count) {
  std::vector<int> sizes(count + kSizesCapacity, IsPedantic() ? kUnwritten : 0);
  check::Await("a grouped receive to complete", [&] {
    int done = 0;
    RequireOk("test", plugin_.Test(request, &done, sizes.data()));
    return done != 0;
  });
  RequireOk("irecvConsumed", plugin_.ReceiveConsumed(comm_, static_cast<int>(count), request));
  Require(sizes[count] == sizes.back() || !IsPedantic(),
          "test wrote more sizes than the group has");
  sizes.resize(count);
  return {sizes.begin(), sizes.end()};
}

Result TestComm::TryFlush(const std::vector<RecvSlot>& group, void** request) {
  *request = StalePointer();
  const Result result = plugin_.Flush(comm_, BuffersAt(group), request);
  return CheckRequestWritten("iflush", result, *request);
}

void TestComm::Flush(const std::vector<RecvSlot>& group) {
  void* request = nullptr;
  RequireOk("iflush", TryFlush(group, &request));
  check::Await("a flush to complete", [&] {
    int done = 1;
    if (request != nullptr) RequireOk("test", plugin_.Test(request, &done, nullptr));
    return done != 0;
  });
}

void TestComm::Deregister() {
  if (!std::exchange(registered_, false)) return;
  ReportIfError("deregMr", plugin_.Deregister(comm_, std::exchange(mhandle_, nullptr)));
}

void TestComm::Close() {
  if (comm_ == nullptr) return;
  Deregister();
  buffer_->RevokeAccess();
  void* comm = std::exchange(comm_, nullptr);
  if (sending_) {
    ReportIfError("closeSend", plugin_.CloseSend(comm));
  } else {
    ReportIfError("closeRecv", plugin_.CloseReceive(comm));
  }
}

}  // namespace weft::check
