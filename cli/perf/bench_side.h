#pragma once

#include <memory>

#include "cli/driver/bootstrap_socket.h"
#include "cli/driver/rank.h"
#include "cli/perf/bench_timer.h"
#include "core/mapped_pages.h"

namespace weft::perf {

// The client or server side of a measurement through a plugin.
class BenchSide final : public BenchTimer {
 public:
  static absl::StatusOr<std::unique_ptr<BenchSide>> Create(driver::Rank& rank,
                                                           driver::BootstrapSocket& bootstrap,
                                                           bool client, const RunLength& length);

  driver::Rank& rank() { return rank_; }
  driver::BootstrapSocket& bootstrap() { return bootstrap_; }

  // Opens comms to and from the other side, which makes the matching call.
  absl::StatusOr<driver::Rank::Connections> Connect(size_t to_server, size_t to_client);

  absl::StatusOr<uint64_t> Exchange(uint64_t word) override;

 private:
  BenchSide(driver::Rank& rank, driver::BootstrapSocket& bootstrap, bool client,
            const RunLength& length, MappedPages words)
      : BenchTimer(client, length), rank_(rank), bootstrap_(bootstrap), words_(std::move(words)) {}

  driver::Rank& rank_;
  driver::BootstrapSocket& bootstrap_;
  const MappedPages words_;
  driver::Rank::Connections control_comms_;
};

}  // namespace weft::perf
