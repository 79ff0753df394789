#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "cli/status/diagnosis.h"
#include "cli/terminal/colour.h"
#include "cli/terminal/json.h"
#include "core/pinned.h"

namespace weft::status {

// A job, and what follows from its figures.
struct Report : Pinned {
  // `ranks` are those to show, or all if it is empty. The findings are of all.
  Report(Job read, double least, const std::vector<std::string>& ranks);

  Job job;
  double least_wait;
  WaitGraph graph;
  std::vector<Finding> findings;
  // Places in the job's processes, and so in the graph's parties.
  std::vector<size_t> shown;
};

std::string_view NameOf(Job::State state);

// Turns the totals of successive looks into bytes per second.
class Rates {
 public:
  struct Rate {
    double sent;
    double received;
  };

  void Update(const Job& job);
  // Nothing until it has written twice.
  std::optional<Rate> Of(const Process& process) const;

 private:
  struct Reading {
    double written;
    double sent;
    double received;
    std::optional<Rate> rate;
  };

  absl::flat_hash_map<std::string, Reading> readings_;
};

struct Layout {
  // Further tables.
  bool rails = false;
  bool peers = false;
  // With these, traffic is shown per second.
  const Rates* rates = nullptr;
  // Of the screen. The tables are cut to leave room for the findings.
  std::optional<size_t> lines;
  terminal::Palette palette{};
};

std::string AsText(const Report& report, const Layout& layout);
terminal::Json AsJson(const Report& report);

}  // namespace weft::status
