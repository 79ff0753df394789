#pragma once

#include <memory>

#include "cli/driver/line.h"
#include "cli/driver/rank.h"
#include "cli/perf/timekeeper.h"
#include "core/pages.h"

namespace weft::perf {

// The client or server side of a measurement through a plugin.
class Side final : public Timekeeper {
 public:
  static absl::StatusOr<std::unique_ptr<Side>> Join(driver::Rank& rank, driver::Line& line,
                                                    bool client, const Effort& effort);

  driver::Rank& rank() { return rank_; }
  driver::Line& line() { return line_; }

  // Opens comms to and from the other side, which makes the matching call.
  absl::StatusOr<driver::Rank::Connections> Connect(size_t to_server, size_t to_client);

  absl::StatusOr<uint64_t> Swap(uint64_t word) override;

 private:
  Side(driver::Rank& rank, driver::Line& line, bool client, const Effort& effort, Pages words)
      : Timekeeper(client, effort), rank_(rank), line_(line), words_(std::move(words)) {}

  driver::Rank& rank_;
  driver::Line& line_;
  const Pages words_;
  driver::Rank::Connections own_pipes_;
};

}  // namespace weft::perf
