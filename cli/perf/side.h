#pragma once

#include <memory>

#include "absl/functional/function_ref.h"
#include "cli/driver/line.h"
#include "cli/driver/rank.h"
#include "core/pages.h"

namespace weft::perf {

// How long to measure: a fixed number of operations, or else about `time`.
struct Effort {
  Duration time;
  uint64_t operations = 0;
};

// One of the two processes of a measurement. The client leads and keeps the time.
class Side : Pinned {
 public:
  // Runs `operations` operations.
  using Batch = absl::FunctionRef<absl::Status(uint64_t operations)>;

  static absl::StatusOr<std::unique_ptr<Side>> Join(driver::Rank& rank, driver::Line& line,
                                                    bool client, Effort effort);

  bool client() const { return client_; }
  driver::Rank& rank() { return rank_; }
  driver::Line& line() { return line_; }

  // Opens comms to and from the other side, which makes the matching call.
  absl::StatusOr<driver::Rank::Connections> Connect(size_t to_server, size_t to_client);

  // Sends a word each way, and so is a barrier. It goes through the plugin, since a plugin may need
  // calls to finish what it has begun.
  absl::StatusOr<uint64_t> Swap(uint64_t word);

  // Warms up, then times `batch` on both sides. Gives the client the seconds per operation.
  absl::StatusOr<double> TimeTogether(Batch batch);
  // The same for work that only this side does.
  absl::StatusOr<double> TimeAlone(Batch batch) const;

 private:
  Side(driver::Rank& rank, driver::Line& line, bool client, Effort effort, Pages words)
      : rank_(rank), line_(line), client_(client), effort_(effort), words_(std::move(words)) {}

  driver::Rank& rank_;
  driver::Line& line_;
  const bool client_;
  const Effort effort_;
  const Pages words_;
  driver::Rank::Connections own_pipes_;
};

}  // namespace weft::perf
