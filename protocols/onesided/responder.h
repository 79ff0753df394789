#pragma once

#include "core/fifo.h"
#include "protocols/onesided/line.h"
#include "protocols/onesided/regions.h"
#include "protocols/onesided/wire.h"

namespace weft::onesided {

// Serves one peer's requests, on whichever thread polls. It trusts nothing that the peer has
// checked.
class Responder : Pinned {
 public:
  Responder(const Facilities& facilities, const Regions& regions, Line& line)
      : facilities_(facilities), regions_(regions), line_(line) {}

  void OnRequest(const link::Record& record);
  // Sends what it owes, if that is due. True if something is left for later.
  [[nodiscard]] bool Attend();
  void ReportServed();

 private:
  // Where an access goes, unless it is refused.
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
  // The poll by which the count that is owed must leave.
  uint64_t count_due_ = 0;
  Fifo<RegionId> key_queries_;
};

}  // namespace weft::onesided
