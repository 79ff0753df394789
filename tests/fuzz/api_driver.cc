#include "tests/fuzz/api_driver.h"

#include <array>
#include <cstring>
#include <utility>

#include "core/check.h"
#include "protocols/base/data_path.h"
#include "runtime/comm_teardown.h"
#include "tests/fuzz/fuzz_worker.h"

namespace weft::fuzz {

ApiDriver::ApiDriver(Comm& comm) : comm_(&comm), is_sender_(comm.direction() == Direction::kSend) {
  Register(on_host_);
}

bool ApiDriver::Post(std::span<const Part> parts, uint8_t salt) {
  for (const Part& part : parts) {
    const Region& region = RegionFor(part);
    if (region.mr_handle == nullptr || !region.memory.HasRoomFor(parts.size())) return false;
  }
  std::vector<UserBuffer> group;
  group.reserve(parts.size());
  for (const Part& part : parts) {
    auto& [memory, mr_handle] = RegionFor(part);
    group.push_back({is_sender_ ? memory.AllocFilled(Pattern(salt, part.size))
                                : memory.AllocWritable(part.size),
                     part.tag, mr_handle});
  }
  void* handle = nullptr;
  const auto& [bytes, tag, mr_handle] = group.front();
  const auto post_one = is_sender_ ? &Comm::Send : &Comm::Receive;
  const ResultCode code =
      group.size() == 1 ? (comm_->*post_one)(bytes.data(), bytes.size(), tag, mr_handle, handle)
                        : data_path::PostGroup(*comm_, group, handle);
  Check(code != ResultCode::kInvalidArgument,
        "nothing that a peer sends is blamed on the caller's arguments");
  if (handle == nullptr) {
    for (const UserBuffer& buffer : group) MemoryOf(buffer).Seal(buffer.bytes, 0);
    return false;
  }
  requests_.push_back({RequestHandle::FromRaw(handle), std::move(group)});
  return true;
}

ApiDriver::Outcome ApiDriver::Test(size_t index) {
  const RequestHandle handle = requests_[index].handle;
  int done = 0;
  std::array<int, kMaxGroupSize> sizes{};
  const TestOutput output{done, sizes.data()};
  const ResultCode code = handle.done()       ? output.Done(handle.done_size())
                          : handle.is_flush() ? data_path::TestSlow(handle, output)
                                              : comm_->Test(output, handle.request());
  if (code == ResultCode::kSuccess && done == 0) return Outcome::kPending;

  std::vector<UserBuffer> group = std::move(requests_[index].group);
  requests_.erase(requests_.begin() + static_cast<ptrdiff_t>(index));
  // The provider may hold the buffers of a failed request until they are deregistered.
  if (code != ResultCode::kSuccess) return Outcome::kFailed;
  for (size_t i = 0; i < group.size(); ++i) {
    const auto size = static_cast<size_t>(sizes[i]);
    Check(size <= group[i].bytes.size(), "a reported size is within its buffer");
    Check(!is_sender_ || size == group[i].bytes.size(), "a send reports its own size");
    MemoryOf(group[i]).Seal(group[i].bytes, size);
    group[i].bytes = group[i].bytes.first(size);
  }
  if (group.empty()) return Outcome::kDone;
  received_ = MemoryOf(group.front()).Readable(group.front().bytes);
  if (!is_sender_ && on_gpu_) Flush(group);
  return Outcome::kDone;
}

bool ApiDriver::HasReceived(std::span<const std::byte> buffer) const {
  return received_.size() == buffer.size() &&
         std::memcmp(received_.data(), buffer.data(), buffer.size()) == 0;
}

void ApiDriver::Reregister() {
  ReregisterRegion(on_host_);
  if (on_gpu_) ReregisterRegion(*on_gpu_);
}

void ApiDriver::Close() {
  if (is_sender_) RequestDeliveryAcks(comm_->resources());
  std::ignore = CloseComm(*std::exchange(comm_, nullptr));
  requests_.clear();
  on_host_.memory.SealAll();
  if (on_gpu_) on_gpu_->memory.SealAll();
}

void ApiDriver::CheckMemory() const {
  on_host_.memory.CheckUntouched();
  if (on_gpu_) on_gpu_->memory.CheckUntouched();
}

ApiDriver::Region& ApiDriver::RegionFor(const Part& part) {
  if (!part.on_gpu) return on_host_;
  if (on_gpu_) return *on_gpu_;
  Region& region = on_gpu_.emplace(GuardedMemory::Location::kGpu);
  Register(region);
  return region;
}

// Looks the buffer up by address, because its MR handle may be gone.
GuardedMemory& ApiDriver::MemoryOf(const UserBuffer& buffer) {
  return on_gpu_ && on_gpu_->memory.Contains(buffer.bytes) ? on_gpu_->memory : on_host_.memory;
}

void ApiDriver::Register(Region& region) {
  MrTable& table = comm_->resources().mr_table;
  const std::span<std::byte> bytes = region.memory.all();
  const auto registered = &region == &on_host_
                              ? table.Register(comm_->direction(), bytes)
                              : table.RegisterOnGpu(comm_->direction(), bytes, std::nullopt);
  region.mr_handle = registered.value_or(nullptr);
  Check(registered.ok() || comm_->engine().failed(), "memory can be registered");
}

void ApiDriver::ReregisterRegion(Region& region) {
  if (region.mr_handle == nullptr) return;
  Check(DeregisterMemory(*comm_, region.mr_handle).ok(), "memory can be deregistered");
  region.memory.SealAll();
  Register(region);
}

void ApiDriver::Flush(std::span<UserBuffer> group) {
  for (UserBuffer& buffer : group) {
    const bool on_host = &MemoryOf(buffer) == &on_host_.memory;
    buffer.mr_handle = RegionFor({.on_gpu = !on_host}).mr_handle;
  }
  void* handle = nullptr;
  Check(data_path::PostFlush(*comm_, group, handle) != ResultCode::kInvalidArgument,
        "what has been received can be flushed");
  if (handle != nullptr) requests_.push_back({RequestHandle::FromRaw(handle)});
}

}  // namespace weft::fuzz
