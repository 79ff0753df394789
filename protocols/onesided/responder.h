#pragma once

#include "core/fifo.h"
#include "protocols/onesided/line.h"
#include "protocols/onesided/regions.h"
#include "protocols/onesided/wire.h"

namespace weft::onesided {

// Applies one peer's emulated operations and answers its rkey queries, on whichever thread polls.
// It repeats every access check, as the peer is not trusted.
class Responder : Pinned {
 public:
  Responder(const Facilities& facilities, const Regions& regions, Line& line)
      : facilities_(facilities), regions_(regions), line_(line) {}

  void OnRequest(const link::Record& record);
  // Sends the rkey replies and the ack that are due. Returns true if any remain.
  [[nodiscard]] bool Attend();
  void ReportServed();

 private:
  // The local memory of an access, valid if `error` is kNone.
  struct Reach {
    Refusal refusal;
    const Region* region = nullptr;
    std::byte* first = nullptr;
  };

  Reach Find(Spot spot, size_t size, Rights right) const;
  Refusal Put(std::span<const std::byte> body);
  Refusal PutAndSignal(std::span<const std::byte> body, uint64_t addend);
  Refusal Get(std::span<const std::byte> body, uint64_t size);
  Refusal Apply(std::span<const std::byte> body);
  void Confirm(uint64_t polls_of_grace);
  void Answer(Refusal refusal, std::span<const std::byte> result);

  const Facilities& facilities_;
  const Regions& regions_;
  Line& line_;
  // The poll count at which the pending ack must be sent.
  uint64_t count_due_ = 0;
  Fifo<RegionId> key_queries_;
};

}  // namespace weft::onesided
