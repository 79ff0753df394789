#include "tests/soft_roce/wires.h"

#include <sched.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>

namespace weft::test {
namespace {

const char* EndOf(size_t rank) { return rank == 0 ? "a" : "b"; }
std::string InterfaceOf(size_t rank, size_t rail) { return absl::StrCat(EndOf(rank), rail); }

// With one call for both ends, as starting a program is slow here.
absl::Status ChangeQueues(size_t rail, std::string_view change, std::string_view queue) {
  // NOLINTNEXTLINE(bugprone-command-processor): a fixed command
  FILE* tc = popen("tc -batch -", "w");
  if (tc == nullptr) return absl::ErrnoToStatus(errno, "tc");
  for (const size_t rank : {0U, 1U}) {
    const std::string line =
        absl::StrCat("qdisc ", change, " dev ", InterfaceOf(rank, rail), " root ", queue, "\n");
    std::fputs(line.c_str(), tc);
  }
  return pclose(tc) == 0 ? absl::OkStatus() : absl::InternalError("tc has failed");
}

void EnterHost(size_t rank) {
  const std::string name = Network::HostName(rank);
  if (unshare(CLONE_NEWUTS) != 0 || sethostname(name.data(), name.size()) != 0) {
    Must(absl::ErrnoToStatus(errno, "naming the host"));
  }
  setenv("FI_VERBS_IFACE", EndOf(rank), 1);  // NOLINT(concurrency-mt-unsafe): one thread so far
}

}  // namespace

Job JobOnWires(const Variables& variables) {
  // Outside the guest, a cut would hit whatever interface has such a name.
  if (!std::filesystem::exists("/sys/class/infiniband/" + NicOf(1, 1))) {
    Must(absl::FailedPreconditionError("this test runs in the guest: see ./dev verbs-test --help"));
  }
  return {2, EnterHost, variables};
}

std::string NicOf(size_t rank, size_t rail) { return "rxe_" + InterfaceOf(rank, rail); }

uint64_t BytesSent(size_t rank, size_t rail) {
  const std::string path = "/sys/class/net/" + InterfaceOf(rank, rail) + "/statistics/tx_bytes";
  uint64_t bytes = 0;
  if (!(std::ifstream(path) >> bytes)) Must(absl::NotFoundError(path));
  return bytes;
}

// Not by taking the link down, after which a Soft-RoCE device never connects again.
CutWire::CutWire(size_t rail) : rail_(rail) { Must(ChangeQueues(rail_, "add", "netem loss 100%")); }

CutWire::~CutWire() { EXPECT_EQ(ErrorOf(ChangeQueues(rail_, "delete", "")), ""); }

}  // namespace weft::test
