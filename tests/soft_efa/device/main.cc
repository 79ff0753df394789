// The command `soft-efa`: the device itself, and the controls for scripts that run on it.

#include <algorithm>
#include <span>

#include "absl/strings/str_format.h"
#include "core/status.h"
#include "tests/soft_efa/device/server.h"

namespace weft::soft_efa {
namespace {

using Words = std::span<char*>;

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
                counters.receiver_not_ready, counters.failures, counters.most_queue_pairs,
                counters.most_domains, counters.most_registered_bytes);
}

absl::StatusOr<int> Run(Words words) {
  Options options;
  for (; !words.empty() && words[0] != std::string_view("--"); words = words.subspan(1)) {
    WEFT_RETURN_IF_ERROR(options.Set(words[0]));
  }
  if (words.size() < 2) return absl::InvalidArgumentError("no command follows --");
  Network network(options);
  WEFT_ASSIGN_OR_RETURN(const int status, ServeWhileRunning(network, words.subspan(1)));
  if (options.counts) Print(stderr, network.counters());
  if (status != 0 || network.mistakes().Take() == 0) return status;
  absl::FPrintF(stderr, "soft-efa: the command succeeded, but made the mistakes above\n");
  return kMistakeSeen;
}

absl::StatusOr<Answer> Ask(const Command& command) {
  const Answer answer = Channel().Call(command);
  if (answer.error == 0) return answer;
  if (answer.error == ENXIO) {
    return absl::NotFoundError(absl::StrCat("there is no NIC ", command.nic.index));
  }
  return absl::UnavailableError("no device answers; run this under with-efa");
}

absl::StatusOr<int> SwitchNic(Opcode opcode, Words words) {
  if (words.empty() || words.size() > 2) return Usage();
  NicName nic{kEveryHost, 0};
  WEFT_ASSIGN_OR_RETURN(nic.index, ParseNumber(words[0]));
  if (words.size() == 2) {
    WEFT_ASSIGN_OR_RETURN(nic.host, ParseNumber(words[1]));
  }
  WEFT_RETURN_IF_ERROR(Ask({.opcode = opcode, .nic = nic}).status());
  return 0;
}

absl::StatusOr<int> Dispatch(Words words) {
  if (words.empty()) return Usage();
  const std::string_view name = words[0];
  if (name == "run") return Run(words.subspan(1));
  if (name == "silence") return SwitchNic(Opcode::kSilence, words.subspan(1));
  if (name == "restore") return SwitchNic(Opcode::kRestore, words.subspan(1));
  if (name != "count" || words.size() > 1) return Usage();
  WEFT_ASSIGN_OR_RETURN(const Answer answer, Ask({.opcode = Opcode::kCount}));
  Print(stdout, answer.counters);
  return 0;
}

}  // namespace
}  // namespace weft::soft_efa

// NOLINTNEXTLINE(bugprone-exception-escape): only a lack of memory throws.
int main(int count, char** words) {
  const absl::StatusOr<int> status = weft::soft_efa::Dispatch({words + 1, words + count});
  if (status.ok()) return *status;
  absl::FPrintF(stderr, "soft-efa: %s\n", status.status().message());
  return weft::soft_efa::kCannotRun;
}
