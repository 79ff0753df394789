#pragma once

#include "core/ring_queue.h"
#include "protocols/onesided/record_writer.h"
#include "protocols/onesided/region_table.h"
#include "protocols/onesided/wire.h"

namespace weft::onesided {

// Applies one peer's emulated operations and answers its rkey queries, on whichever thread polls.
// It repeats every access check, as the peer is not trusted.
class SwRmaTarget : NonMovable {
 public:
  SwRmaTarget(const WorkerResources& resources, const RegionTable& regions, RecordWriter& records)
      : resources_(resources), regions_(regions), records_(records) {}

  void OnRequest(const control::Record& record);
  // Sends the rkey replies and the ack that are due. Returns true if any remain.
  [[nodiscard]] bool RunDeferred();
  void SendPendingAck();

 private:
  // The local memory of an access, valid if `error` is kNone.
  struct ResolvedAccess {
    AccessError error;
    const Region* region = nullptr;
    std::byte* ptr = nullptr;
  };

  ResolvedAccess Resolve(WireRemoteAddr wire_addr, size_t size, AccessFlags access) const;
  AccessError HandlePut(std::span<const std::byte> body);
  AccessError HandlePutAndSignal(std::span<const std::byte> body, uint64_t addend);
  AccessError HandleGet(std::span<const std::byte> body, uint64_t size);
  AccessError HandleAtomic(std::span<const std::byte> body);
  void ScheduleAck(uint64_t extra_polls);
  void SendReply(AccessError error, std::span<const std::byte> result);

  const WorkerResources& resources_;
  const RegionTable& regions_;
  RecordWriter& records_;
  // The poll count at which the pending ack must be sent.
  uint64_t ack_due_poll_ = 0;
  RingQueue<RegionId> rkey_queries_;
};

}  // namespace weft::onesided
