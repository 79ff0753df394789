// The command `soft-efa`: the device itself, and the controls for scripts that run on it.

#include <algorithm>
#include <span>

#include "absl/strings/str_format.h"
#include "core/status.h"
#include "tests/soft_efa/device/server.h"

namespace weft::soft_efa {
namespace {

using Args = std::span<char*>;

constexpr int kMistakeSeen = 123;
constexpr int kCannotRun = 125;

absl::Status Usage() {
  return absl::InvalidArgumentError(
      "usage: soft-efa run [NAME=VALUE]... -- COMMAND... | silence NIC [HOST] | "
      "restore NIC [HOST] | count");
}

void Print(std::FILE* file, const Counters& counters) {
  absl::FPrintF(file,
                "soft-efa: sends=%d inline=%d send-bytes=%d writes=%d with-immediate=%d reads=%d "
                "rdma-bytes=%d receives=%d not-ready=%d failures=%d most-qps=%d most-pds=%d "
                "most-registered=%d\n",
                counters.sends, counters.inline_sends, counters.send_bytes, counters.writes,
                counters.immediate_writes, counters.reads, counters.rdma_bytes, counters.receives,
                counters.receiver_not_ready, counters.failures, counters.peak_queue_pairs,
                counters.peak_domains, counters.peak_registered_bytes);
}

absl::StatusOr<int> Run(Args args) {
  Options options;
  for (; !args.empty() && args[0] != std::string_view("--"); args = args.subspan(1)) {
    WEFT_RETURN_IF_ERROR(options.Set(args[0]));
  }
  if (args.size() < 2) return absl::InvalidArgumentError("no command follows --");
  Network network(options);
  WEFT_ASSIGN_OR_RETURN(const int status, ServeWhileRunning(network, args.subspan(1)));
  if (options.counts) Print(stderr, network.counters());
  if (status != 0 || network.mistakes().Take() == 0) return status;
  absl::FPrintF(stderr, "soft-efa: the command succeeded, but made the mistakes above\n");
  return kMistakeSeen;
}

absl::StatusOr<Reply> SendCommand(const Command& command) {
  const Reply reply = CommandChannel().Call(command);
  if (reply.error == 0) return reply;
  if (reply.error == ENXIO) {
    return absl::NotFoundError(absl::StrCat("there is no NIC ", command.nic.index));
  }
  return absl::UnavailableError("no device answers; run this under with-efa");
}

absl::StatusOr<int> SwitchNic(Opcode opcode, Args args) {
  if (args.empty() || args.size() > 2) return Usage();
  NicName nic{kAllHosts, 0};
  WEFT_ASSIGN_OR_RETURN(nic.index, ParseNumber(args[0]));
  if (args.size() == 2) {
    WEFT_ASSIGN_OR_RETURN(nic.host, ParseNumber(args[1]));
  }
  WEFT_RETURN_IF_ERROR(SendCommand({.opcode = opcode, .nic = nic}).status());
  return 0;
}

absl::StatusOr<int> Dispatch(Args args) {
  if (args.empty()) return Usage();
  const std::string_view name = args[0];
  if (name == "run") return Run(args.subspan(1));
  if (name == "silence") return SwitchNic(Opcode::kSilence, args.subspan(1));
  if (name == "restore") return SwitchNic(Opcode::kRestore, args.subspan(1));
  if (name != "count" || args.size() > 1) return Usage();
  WEFT_ASSIGN_OR_RETURN(const Reply reply, SendCommand({.opcode = Opcode::kQueryCounters}));
  Print(stdout, reply.counters);
  return 0;
}

}  // namespace
}  // namespace weft::soft_efa

// NOLINTNEXTLINE(bugprone-exception-escape): only a lack of memory throws.
int main(int count, char** args) {
  const absl::StatusOr<int> status = weft::soft_efa::Dispatch({args + 1, args + count});
  if (status.ok()) return *status;
  absl::FPrintF(stderr, "soft-efa: %s\n", status.status().message());
  return weft::soft_efa::kCannotRun;
}
