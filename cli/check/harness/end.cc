#include "cli/check/harness/end.h"

#include <bit>
#include <cstring>
#include <utility>

namespace weft::check {
namespace {

// The length of the sizes array that NCCL passes to test.
constexpr size_t kRoomForSizes = 64;
constexpr int kUnwritten = -1;

// Calls `visit` with each word of the pattern, and the part of `bytes` where it belongs.
template <typename Visitor>
bool ForEachWord(std::span<std::byte> bytes, uint64_t seed, Visitor visit) {
  uint64_t word = seed * 0x9e3779b97f4a7c15;
  for (; bytes.size() >= sizeof(word); bytes = bytes.subspan(sizeof(word))) {
    word += 0x2545f4914f6cdd1d;
    if (!visit(word, bytes.first<sizeof(word)>())) return false;
  }
  return visit(~word, bytes);
}

// NCCL ignores *request after an error, so only pedantic mode checks it then.
Result WithRequestWritten(const char* call, Result result, const void* request) {
  if (request == Stale() && (result == Result::kSuccess || Pedantic())) {
    Fail(absl::StrCat(call, " left *request as it found it"));
  }
  return result;
}

void ObjectUnlessSuccess(const char* call, Result result) {
  if (result == Result::kSuccess) return;
  Referee::Current().Object(std::string(driver::FailureOf(call, result).message()));
}

}  // namespace

void* Stale() { return std::bit_cast<void*>(uintptr_t{0x50}); }

End::End(Plugin& plugin, void* comm, bool sending, std::unique_ptr<Block> block)
    : plugin_(plugin), comm_(comm), sending_(sending), block_(std::move(block)) {
  Succeed("regMr", block_->Register(plugin_, comm_, &memory_));
  Require(memory_ != nullptr || !Pedantic(), "regMr gave no handle");
}

void End::Fill(size_t offset, size_t size, uint64_t seed) {
  ForEachWord(bytes().subspan(offset, size), seed, [](uint64_t word, auto place) {
    std::memcpy(place.data(), &word, place.size());
    return true;
  });
}

bool End::Holds(size_t offset, size_t size, uint64_t seed) const {
  return ForEachWord(bytes().subspan(offset, size), seed, [](uint64_t word, auto place) {
    uint64_t found = word;
    std::memcpy(&found, place.data(), place.size());
    return found == word;
  });
}

Result End::TryPost(size_t offset, size_t size, void** request, int tag) {
  *request = Stale();
  std::byte* data = address() + offset;
  const Result result = sending_ ? plugin_.Send(comm_, data, size, memory_, request, tag)
                                 : plugin_.Receive(comm_, data, size, memory_, request, tag);
  return WithRequestWritten(posting_call(), result, *request);
}

Result End::TryPostGroup(const std::vector<Place>& group, void** request) {
  *request = Stale();
  const Result result = plugin_.ReceiveGroup(comm_, BuffersAt(group), request);
  return WithRequestWritten("irecv", result, *request);
}

void* End::Insist(absl::FunctionRef<Result(void** request)> post) {
  void* request = nullptr;
  const auto given = [&] {
    Succeed(posting_call(), post(&request));
    return request != nullptr;
  };
  if (given()) return request;
  Require(!Pedantic(), "the plugin gave no request");
  check::Await(sending_ ? "isend to give a request" : "irecv to give a request", given);
  return request;
}

void* End::Post(size_t offset, size_t size, int tag) {
  return Insist([&](void** request) { return TryPost(offset, size, request, tag); });
}

void* End::Send(size_t offset, size_t size, uint64_t seed, int tag) {
  Fill(offset, size, seed);
  return Post(offset, size, tag);
}

void* End::PostGroup(const std::vector<Place>& group) {
  return Insist([&](void** request) { return TryPostGroup(group, request); });
}

std::vector<Plugin::Buffer> End::BuffersAt(const std::vector<Place>& group) const {
  std::vector<Plugin::Buffer> buffers;
  buffers.reserve(group.size());
  for (const Place& place : group) {
    buffers.push_back({address() + place.offset, place.size, place.tag, memory_});
  }
  return buffers;
}

std::optional<Finished> End::Test(void* request) {
  int done = kUnwritten;
  std::array<int, kRoomForSizes> sizes = {0, kUnwritten};
  const Result result = plugin_.Test(request, &done, sizes.data());
  if (result == Result::kSuccess || Pedantic()) {
    Require(done != kUnwritten, "test left *done as it found it");
  }
  Require(done == 0 || done == 1 || !Pedantic(), "test set *done to neither 0 nor 1");
  Require(sizes[1] == kUnwritten || !(sending_ || Pedantic()), "test wrote more than one size");
  if (result == Result::kSuccess && done == 0) return std::nullopt;
  if (result == Result::kSuccess && !sending_) {
    Succeed("irecvConsumed", plugin_.Consumed(comm_, 1, request));
  }
  return Finished{result, static_cast<size_t>(sizes[0])};
}

Finished End::Await(void* request) {
  Finished finished{};
  check::Await(sending_ ? "a send to end" : "a receive to end", [&] {
    const std::optional<Finished> now = Test(request);
    if (now) finished = *now;
    return now.has_value();
  });
  return finished;
}

size_t End::Complete(void* request, Where where) {
  const Finished finished = Await(request);
  Succeed("test", finished.result, where);
  return finished.size;
}

std::vector<size_t> End::CompleteGroup(void* request, size_t count) {
  std::vector<int> sizes(count + kRoomForSizes, Pedantic() ? kUnwritten : 0);
  check::Await("a grouped receive to end", [&] {
    int done = 0;
    Succeed("test", plugin_.Test(request, &done, sizes.data()));
    return done != 0;
  });
  Succeed("irecvConsumed", plugin_.Consumed(comm_, static_cast<int>(count), request));
  Require(sizes[count] == sizes.back() || !Pedantic(), "test wrote more sizes than the group has");
  sizes.resize(count);
  return {sizes.begin(), sizes.end()};
}

Result End::TryFlush(const std::vector<Place>& group, void** request) {
  *request = Stale();
  const Result result = plugin_.Flush(comm_, BuffersAt(group), request);
  return WithRequestWritten("iflush", result, *request);
}

void End::Flush(const std::vector<Place>& group) {
  void* request = nullptr;
  Succeed("iflush", TryFlush(group, &request));
  check::Await("a flush to end", [&] {
    int done = 1;
    if (request != nullptr) Succeed("test", plugin_.Test(request, &done, nullptr));
    return done != 0;
  });
}

void End::Deregister() {
  if (!std::exchange(registered_, false)) return;
  ObjectUnlessSuccess("deregMr", plugin_.Deregister(comm_, std::exchange(memory_, nullptr)));
}

void End::Close() {
  if (comm_ == nullptr) return;
  Deregister();
  block_->TakeAway();
  void* comm = std::exchange(comm_, nullptr);
  if (sending_) {
    ObjectUnlessSuccess("closeSend", plugin_.CloseSend(comm));
  } else {
    ObjectUnlessSuccess("closeRecv", plugin_.CloseReceive(comm));
  }
}

}  // namespace weft::check
