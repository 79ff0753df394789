// A checked all-reduce through NCCL and Weft, among processes that each play a host with one GPU.

#include <iostream>
#include <numeric>

#include "CLI/CLI.hpp"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "core/status.h"
#include "core/units.h"
#include "tests/nccl/rig/communicator.h"
#include "tests/nccl/rig/debug_log.h"
#include "tests/nccl/rig/environment.h"
#include "tests/nccl/rig/processes.h"

namespace weft::nccl_rig {
namespace {

struct Options {
  int ranks = 4;
  uint64_t max_size = uint64_t{8} << 20;
};

void DeclareOptions(CLI::App& app, Options& options) {
  app.add_option("--ranks", options.ranks, "Processes")
      ->check(CLI::Range(2, 8))
      ->capture_default_str();
  const auto set_size = [&options](const std::string& text) {
    options.max_size = ParseSize(text).value_or(0);
    if (options.max_size < 8 || options.max_size > uint64_t{256} << 20) {
      throw CLI::ValidationError("--max-size", "must be a size from 8 to 256M");
    }
  };
  app.add_option_function<std::string>("--max-size", set_size, "The largest size")
      ->type_name("SIZE")
      ->default_str("8M");
}

// Prints the stack from Weft's init summary in the log, so that the output shows what really ran.
absl::Status DescribeLayers(const Options& options, const Library& library, const DebugLog& log) {
  const std::vector<std::string> summaries = log.LinesAfter("NET/Weft : using ");
  if (summaries.empty()) return absl::NotFoundError("NCCL has not started Weft");
  const std::string_view summary = summaries.front();
  const auto field = [summary](std::string_view start) {
    const std::string_view rest = summary.substr(summary.find(start) + start.size());
    return rest.substr(0, rest.find(','));
  };
  std::cout << absl::StrFormat(
      "All-reduce of 32-bit integers among %d processes, each playing a host with one GPU\n\n"
      "  real       NCCL %s, the release binary: its topology search, tuning and proxy threads\n"
      "  real       Weft, loaded by NCCL as its network plugin: protocol %s, on %s\n"
      "  real       %s, provider %s\n"
      "  simulated  the GPUs: NCCL's CUDA calls go to a stand-in, and its kernels run on the CPU\n"
      "  simulated  the NICs: a software EFA device moves the bytes, so times would mean "
      "nothing\n\n"
      "%9s   %-16s %s\n",
      options.ranks, library.release(), field(", protocol "), field("; on "),
      summary.substr(0, summary.find(" (")), field(", provider "), "size", "NCCL chose",
      "values checked");
  return absl::OkStatus();
}

absl::Status RunRank(const Options& options, int rank, Rendezvous& rendezvous,
                     const DebugLog& log) {
  SelectWeft();
  SetVariable("NCCL_HOSTID", absl::StrCat("host", rank));
  SetVariable("NCCL_SOCKET_IFNAME", "lo");
  log.Capture();
  WEFT_ASSIGN_OR_RETURN(Library* const library, Library::Load(NCCL_LIBRARY, {}));
  std::vector<int> all_ranks(static_cast<size_t>(options.ranks));
  std::iota(all_ranks.begin(), all_ranks.end(), 0);
  WEFT_ASSIGN_OR_RETURN(const auto communicator,
                        Communicator::Create(*library, rendezvous, rank, all_ranks));
  if (rank == 0) WEFT_RETURN_IF_ERROR(DescribeLayers(options, *library, log));

  for (uint64_t size = 8; size <= options.max_size; size *= 4) {
    WEFT_RETURN_IF_ERROR(communicator->AllReduce(size));
    // Print a row only after every rank has checked its result.
    WEFT_RETURN_IF_ERROR(rendezvous.Barrier(rank, all_ranks));
    if (rank != 0) continue;
    std::cout << absl::StrFormat("%9s   %-16s %14d\n", FormatSize(size),
                                 absl::StrJoin(library->kernels().TakeAlgoProtos(), ", "),
                                 size / 4 * all_ranks.size())
              << std::flush;
  }
  return communicator->Destroy();
}

absl::Status RunJob(const Options& options) {
  WEFT_ASSIGN_OR_RETURN(Rendezvous rendezvous, Rendezvous::Create());
  std::vector<DebugLog> logs;
  std::vector<driver::ChildProcess> ranks;
  for (int rank = 0; rank < options.ranks; ++rank) {
    WEFT_ASSIGN_OR_RETURN(DebugLog log, DebugLog::Create());
    WEFT_ASSIGN_OR_RETURN(auto child, driver::ChildProcess::Fork(
                                          [&] { return RunRank(options, rank, rendezvous, log); }));
    logs.push_back(std::move(log));
    ranks.push_back(std::move(child));
  }
  const absl::Status ended = AwaitAll(ranks);
  if (std::getenv("NCCL_DEBUG") != nullptr) {  // NOLINT(concurrency-mt-unsafe): there is one thread
    for (const DebugLog& log : logs) std::cerr << log.Text();
  }
  WEFT_RETURN_IF_ERROR(ended);
  std::cout << "\nEvery value was right on every rank.\n";
  return absl::OkStatus();
}

}  // namespace
}  // namespace weft::nccl_rig

int main(int count, char** args) try {
  CLI::App app("Run a checked all-reduce through NCCL, Weft and efa-direct, with no GPU or NIC",
               "./dev demo --nccl");
  weft::nccl_rig::Options options;
  weft::nccl_rig::DeclareOptions(app, options);
  try {
    app.parse(count, args);
  } catch (const CLI::CallForHelp& help) {
    return app.exit(help);
  }
  const absl::Status status = weft::nccl_rig::RunJob(options);
  if (!status.ok()) std::cerr << "weft: " << status.message() << '\n';
  return status.ok() ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "weft: " << error.what() << '\n';
  return 2;
}
