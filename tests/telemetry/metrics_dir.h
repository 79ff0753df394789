#pragma once

#include <dirent.h>

#include <cstdlib>
#include <fstream>
#include <map>
#include <sstream>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "tests/rdma/traffic.h"

namespace weft::test {

// The parsed series of one metrics file. A duplicate series fails the test.
class MetricsFile {
 public:
  explicit MetricsFile(std::string_view text) {
    for (const std::string_view line : absl::StrSplit(text, '\n', absl::SkipEmpty())) {
      if (line.starts_with('#')) continue;
      const size_t space = line.rfind(' ');
      double value = 0;
      EXPECT_TRUE(absl::SimpleAtod(line.substr(space + 1), &value)) << line;
      EXPECT_TRUE(series.emplace(line.substr(0, space), value).second) << line;
    }
  }

  // Returns the keys of the metric's series that have all `labels`, each given as name=value.
  std::vector<std::string> Find(std::string_view name,
                                const std::vector<std::string>& labels = {}) const {
    std::vector<std::string> found;
    for (const auto& [key, value] : series) {
      const auto has = [&key](const std::string& label) {
        const size_t equals = label.find('=') + 1;
        return absl::StrContains(
            key, absl::StrCat(",", label.substr(0, equals), "\"", label.substr(equals), "\""));
      };
      if (key.starts_with(absl::StrCat("weft_", name, "{")) && std::ranges::all_of(labels, has)) {
        found.push_back(key);
      }
    }
    return found;
  }
  double Sum(std::string_view name, const std::vector<std::string>& labels = {}) const {
    double sum = 0;
    for (const std::string& key : Find(name, labels)) sum += series.at(key);
    return sum;
  }
  // Returns the `peer` label that other workers use for the only worker on `device`.
  std::string PeerLabelOn(const std::string& device) const {
    const std::vector<std::string> found = Find("endpoint_info", {device});
    if (found.size() != 1) return absl::StrCat("peer=", found.size(), " endpoints");
    return "peer=" + found[0].substr(found[0].find("endpoint=\"") + 10, 12);
  }

  void ExpectNoCounterBelow(const MetricsFile& earlier) const {
    for (const auto& [key, value] : earlier.series) {
      if (!absl::StrContains(key, "_total{") && !absl::StrContains(key, "_latency_")) continue;
      if (const auto now = series.find(key); now != series.end()) {
        EXPECT_GE(now->second, value) << key;
      }
    }
  }

  std::map<std::string, double> series;
};

// Sets WEFT_METRICS_DIR to a new directory, for the ranks that start while this object lives.
class MetricsDir : NonMovable {
 public:
  static constexpr Duration kInterval = milliseconds(100);

  const std::string& path() const { return path_; }

  std::vector<std::string> FileNames(std::string_view suffix = "") const {
    std::vector<std::string> names;
    DIR* dir = opendir(path_.c_str());
    if (dir == nullptr) return names;
    // NOLINTNEXTLINE(concurrency-mt-unsafe): no other thread has this stream.
    while (const dirent* entry = readdir(dir)) {
      const std::string_view name = entry->d_name;
      if (entry->d_type != DT_DIR && name.ends_with(suffix)) names.emplace_back(name);
    }
    closedir(dir);
    return names;
  }
  // Returns the contents of the file with that suffix, or "" unless there is exactly one.
  std::string ReadText(std::string_view suffix) const {
    const std::vector<std::string> names = FileNames(suffix);
    std::ostringstream text;
    if (names.size() == 1) text << std::ifstream(path_ + "/" + names[0]).rdbuf();
    return text.str();
  }
  MetricsFile ReadMetrics() const { return MetricsFile(ReadText(".prom")); }
  MetricsFile AwaitMetrics() const {
    std::this_thread::sleep_for(3 * kInterval);
    return ReadMetrics();
  }
  std::string RequestTrace() const {
    // The exporter treats a request file that it finds on its first check as stale.
    AwaitMetrics();
    std::ofstream(path_ + "/trace.request") << "";
    AwaitMetrics();
    return ReadText(".request.trace.json");
  }

 private:
  // The last two components do not exist, so the exporter must create them.
  static std::string NewPath() {
    std::string parent = testing::TempDir() + "XXXXXX";
    EXPECT_NE(mkdtemp(parent.data()), nullptr);
    return parent + "/of/job";
  }

  const std::string path_ = NewPath();
  const ScopedEnv dir_variable_{"WEFT_METRICS_DIR", path_.c_str()};
  const ScopedEnv interval_variable_{"WEFT_METRICS_INTERVAL", "100ms"};
};

inline std::string DeviceOf(TestRank& rank) {
  return absl::StrCat("device=", rank.Properties().name);
}

inline size_t CountOccurrences(std::string_view text, std::string_view words) {
  size_t count = 0;
  for (size_t at = 0; (at = text.find(words, at)) != std::string_view::npos; ++at) ++count;
  return count;
}

}  // namespace weft::test
