#include "tests/soft_efa/jobs/stack.h"

#include <cstdlib>

#include "absl/strings/str_replace.h"

// NOLINTBEGIN(concurrency-mt-unsafe): there is one thread so far.
namespace weft::test {
namespace {

std::string AsIdentifier(std::string_view text) {
  return absl::StrReplaceAll(text, {{".", "_"}, {"-", "_"}});
}

// BUILD.bazel sets one variable with the library's path for each release.
std::string LibraryOf(std::string_view release) {
  const std::string variable = absl::StrCat("LIBFABRIC_", AsIdentifier(release));
  const char* path = std::getenv(variable.c_str());
  if (path == nullptr) Must(absl::NotFoundError(absl::StrCat(variable, " is not set")));
  return path;
}

}  // namespace

std::string Stack::Name() const {
  return AsIdentifier(absl::StrCat(provider, "_", protocol, "_", release));
}

Variables Stack::ToVariables(size_t rails, Variables extra) const {
  extra.insert({{"WEFT_LIBFABRIC", LibraryOf(release)},
                {"WEFT_PROTOCOL", protocol},
                {"WEFT_RAILS", absl::StrCat(rails)},
                {"WEFT_STANDBY", "0"}});
  // Emulates an efa1 NIC, which rules out efa-direct.
  if (provider == "efa") extra.insert({"FI_EFA_USE_UNSOLICITED_WRITE_RECV", "0"});
  return extra;
}

void PrintTo(const Stack& stack, std::ostream* out) { *out << stack.Name(); }

std::vector<Stack> Stacks(Releases releases) {
  std::vector<Stack> stacks;
  for (const std::string release : {"1.22", "2.0", "2.3", "2.6"}) {
    if (releases == Releases::kOldestAndNewest && (release == "2.0" || release == "2.3")) continue;
    stacks.push_back({"efa", "rdma", release});
    stacks.push_back({"efa", "sendrecv", release});
    if (release == "2.3" || release == "2.6") stacks.push_back({"efa-direct", "rdma", release});
  }
  return stacks;
}

std::vector<Stack> RdmaStacks(Releases releases) {
  std::vector<Stack> stacks = Stacks(releases);
  std::erase_if(stacks, [](const Stack& stack) { return stack.protocol != "rdma"; });
  return stacks;
}

void Export(const Variables& variables) {
  for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
}

}  // namespace weft::test
// NOLINTEND(concurrency-mt-unsafe)
