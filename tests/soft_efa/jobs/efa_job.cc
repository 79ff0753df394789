#include "tests/soft_efa/jobs/efa_job.h"

namespace weft::test {

soft_efa::Answer SoftNic::Ask(soft_efa::Opcode opcode) const {
  const soft_efa::Answer answer = soft_efa::Channel().Call({.opcode = opcode, .nic = name_});
  if (answer.error != 0) Must(absl::ErrnoToStatus(answer.error, "the software EFA device"));
  return answer;
}

void EfaJob::AwaitPayload(Port port, Where where) {
  const SoftNic nic = NicOf(port);
  const uint64_t goal = nic.state().bytes_moved + 256 * kKiB;
  Await(
      "payload on the rail",
      [&] {
        AwaitTraffic(where);
        return nic.state().bytes_moved > goal;
      },
      seconds(25), where);
}

Instant EfaJob::AwaitRail(Port port, size_t peer, std::string_view change, Where where) {
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  return AwaitWarning(port.host,
                      absl::StrCat("rail rdmap", port.rail, "-rdm to ", host.data(), " (process ",
                                   ProcessOf(peer), ") ", change),
                      1, where);
}

}  // namespace weft::test
