#include "tests/support/test_rank.h"

#include <cstdarg>
#include <cstring>
#include <mutex>

#include "tests/cuda/control.h"

namespace weft::test {
namespace {

struct CapturedLog {
  std::mutex mutex;
  std::vector<std::string> warnings;
  std::array<std::array<char, 1024>, 32> remarks;
  size_t remark_count = 0;
};

// Never destroyed, as the keeper may log during exit.
CapturedLog& Captured() {
  static CapturedLog* const kLog = std::make_unique<CapturedLog>().release();
  return *kLog;
}

// What NCCL may leave in an output before the call.
void* Stale() { return std::bit_cast<void*>(uintptr_t{1}); }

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

}  // namespace

void Must(Result result, std::source_location where) {
  if (result == Result::kSuccess) return;
  Must(Annotate(testing::PrintToString(TakeWarnings()), driver::FailureOf("the call", result)),
       where);
}

void CaptureLog(nccl::LogLevel level, unsigned long, const char*, int, const char* format, ...) {
  std::array<char, 4096> text{};
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(text.data(), text.size(), format, arguments);
  va_end(arguments);
  CapturedLog& log = Captured();
  const std::lock_guard guard(log.mutex);
  if (level == nccl::LogLevel::kWarn) {
    log.warnings.emplace_back(text.data());
  } else {
    // In place, as some tests count the heap.
    auto& remark = log.remarks[log.remark_count++ % log.remarks.size()];
    std::copy_n(text.begin(), remark.size() - 1, remark.begin());
  }
}

std::vector<std::string> TakeRemarks() {
  CapturedLog& log = Captured();
  const std::lock_guard guard(log.mutex);
  std::vector<std::string> remarks;
  const size_t count = std::exchange(log.remark_count, 0);
  for (size_t i = count - std::min(count, log.remarks.size()); i < count; ++i) {
    remarks.emplace_back(log.remarks[i % log.remarks.size()].data());
  }
  return remarks;
}

std::vector<std::string> TakeWarnings() {
  const std::lock_guard guard(Captured().mutex);
  return std::exchange(Captured().warnings, {});
}

End::End(Plugin& plugin, void* comm, bool sending, size_t buffer_size, Memory memory)
    : plugin_(plugin), comm_(comm), sending_(sending), block_(buffer_size, memory) {
  Must(block_.Register(plugin_, comm_, &memory_));
  EXPECT_NE(memory_, nullptr);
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
  EXPECT_NE(*request, Stale());
  return result;
}

void* End::Post(size_t offset, size_t size, int tag) {
  void* request = nullptr;
  Must(TryPost(offset, size, &request, tag));
  if (request == nullptr) Must(absl::InternalError("the plugin gave no request"));
  return request;
}

void* End::Send(size_t offset, size_t size, uint64_t seed, int tag) {
  Fill(offset, size, seed);
  return Post(offset, size, tag);
}

std::vector<Plugin::Buffer> End::BuffersAt(const std::vector<Place>& group) const {
  std::vector<Plugin::Buffer> buffers;
  buffers.reserve(group.size());
  for (const Place& place : group)
    buffers.push_back({address() + place.offset, place.size, place.tag, memory_});
  return buffers;
}

Result End::TryFlush(const std::vector<Place>& group, void** request) {
  *request = Stale();
  const Result result = plugin_.Flush(comm_, BuffersAt(group), request);
  EXPECT_NE(*request, Stale());
  return result;
}

void End::Flush(const std::vector<Place>& group) {
  void* request = nullptr;
  Must(TryFlush(group, &request));
  Eventually([&] {
    int done = 1;
    if (request != nullptr) Must(plugin_.Test(request, &done, nullptr));
    return done == 1;
  });
}

Result End::TryPostGroup(const std::vector<Place>& group, void** request) {
  *request = Stale();
  const Result result = plugin_.ReceiveGroup(comm_, BuffersAt(group), request);
  EXPECT_NE(*request, Stale());
  return result;
}

void* End::PostGroup(const std::vector<Place>& group) {
  void* request = nullptr;
  Must(TryPostGroup(group, &request));
  if (request == nullptr) Must(absl::InternalError("the plugin gave no request"));
  return request;
}

std::optional<Finished> End::Test(void* request) {
  int done = -1;
  std::array<int, 2> sizes = {0, -1};
  const Result result = plugin_.Test(request, &done, sizes.data());
  EXPECT_TRUE(done == 0 || done == 1);
  EXPECT_EQ(sizes[1], -1);
  if (result == Result::kSuccess && done == 0) return std::nullopt;
  return Finished{result, static_cast<size_t>(sizes[0])};
}

Finished End::Await(void* request) {
  std::optional<Finished> finished;
  Eventually([&] { return (finished = Test(request)).has_value(); });
  return Must(finished);
}

size_t End::Complete(void* request, std::source_location where) {
  const Finished finished = Await(request);
  Must(finished.result, where);
  return finished.size;
}

std::vector<size_t> End::CompleteGroup(void* request, size_t count) {
  std::vector<int> sizes(count + 1, -1);
  Eventually([&] {
    int done = 0;
    Must(plugin_.Test(request, &done, sizes.data()));
    return done == 1;
  });
  EXPECT_EQ(sizes.back(), -1);
  return {sizes.begin(), sizes.end() - 1};
}

void End::Deregister() {
  EXPECT_EQ(plugin_.Deregister(comm_, std::exchange(memory_, nullptr)), Result::kSuccess);
}

void End::Close() {
  if (comm_ == nullptr) return;
  Deregister();
  block_.TakeAway();
  void* comm = std::exchange(comm_, nullptr);
  EXPECT_EQ(sending_ ? plugin_.CloseSend(comm) : plugin_.CloseReceive(comm), Result::kSuccess);
}

TestRank::TestRank(int version, int traffic_class)
    : plugin_(Must(Plugin::Load(kPluginPath, version))) {
  if (IsSetTo("TEST_MEMORY", "gpu")) {
    cuda::Driver();
    memory_ = Memory::kDmaBuf;
  }
  plugin_->SetTrafficClass(traffic_class);
  Must(plugin_->Init(&CaptureLog));
}

void TestRank::UseDevices(const std::vector<int>& members) {
  device_ = members.front();
  if (members.size() > 1) Must(plugin_->Fuse(members, &device_));
}

nccl::Properties<Plugin::kNewestVersion> TestRank::Properties() {
  nccl::Properties<Plugin::kNewestVersion> properties{};
  Must(plugin_->GetProperties(device_, &properties));
  return properties;
}

Listening TestRank::Listen() {
  Listening listening{};
  listening.handle.fill(std::byte{0xa5});
  Must(plugin_->Listen(device_, &listening.handle, &listening.listener));
  return listening;
}

Result TestRank::TryConnect(Handle handle, void** comm) {
  Result result = Result::kSuccess;
  Eventually([&] {
    *comm = Stale();
    result = plugin_->Connect(device_, &handle, comm);
    return result != Result::kSuccess || *comm != nullptr;
  });
  EXPECT_NE(*comm, Stale());
  return result;
}

std::unique_ptr<End> TestRank::Connect(const Handle& handle, size_t buffer_size) {
  void* comm = nullptr;
  Must(TryConnect(handle, &comm));
  return std::make_unique<End>(*plugin_, comm, true, buffer_size, memory_);
}

std::unique_ptr<End> TestRank::Accept(const Listening& listening, size_t buffer_size) {
  void* comm = Stale();
  Eventually([&] {
    Must(plugin_->Accept(listening.listener, &comm));
    return comm != nullptr;
  });
  Must(plugin_->CloseListen(listening.listener));
  return std::make_unique<End>(*plugin_, comm, false, buffer_size, memory_);
}

std::unique_ptr<End> TestRank::ConnectOver(driver::Line& line, size_t buffer_size) {
  return Connect(Must(line.Read<Handle>()), buffer_size);
}

std::unique_ptr<End> TestRank::AcceptOver(driver::Line& line, size_t buffer_size) {
  const Listening listening = Listen();
  Must(line.Write(listening.handle));
  return Accept(listening, buffer_size);
}

Connection::Connection(TestRank& from, TestRank& to, size_t buffer_size) {
  Listening listening = to.Listen();
  void* sending = nullptr;
  void* receiving = nullptr;
  Eventually([&] {
    if (sending == nullptr) Must(from.plugin().Connect(from.device(), &listening.handle, &sending));
    if (receiving == nullptr) Must(to.plugin().Accept(listening.listener, &receiving));
    return sending != nullptr && receiving != nullptr;
  });
  Must(to.plugin().CloseListen(listening.listener));
  sender = std::make_unique<End>(from.plugin(), sending, true, buffer_size, from.memory());
  receiver = std::make_unique<End>(to.plugin(), receiving, false, buffer_size, to.memory());
}

bool Connection::Carries(size_t size, uint64_t seed) const {
  void* receive = receiver->Post(0, size);
  void* send = sender->Send(0, size, seed);
  std::optional<Finished> sent;
  std::optional<Finished> received;
  Eventually([&] {
    if (!sent) sent = sender->Test(send);
    if (!received) received = receiver->Test(receive);
    return sent && received;
  });
  Must(Must(sent).result);
  Must(Must(received).result);
  return Must(sent).size == size && Must(received).size == size && receiver->Holds(0, size, seed);
}

}  // namespace weft::test
