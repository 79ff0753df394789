#include "cli/perf/bench_side.h"

#include <cstring>

#include "absl/memory/memory.h"

namespace weft::perf {

using driver::Handle;

absl::StatusOr<std::unique_ptr<BenchSide>> BenchSide::Create(driver::Rank& rank,
                                                             driver::BootstrapSocket& bootstrap,
                                                             bool client, const RunLength& length) {
  WEFT_ASSIGN_OR_RETURN(MappedPages words, MappedPages::Map(2 * sizeof(uint64_t)));
  auto side = absl::WrapUnique(new BenchSide(rank, bootstrap, client, length, std::move(words)));
  WEFT_ASSIGN_OR_RETURN(side->control_comms_, side->Connect(1, 1));
  WEFT_RETURN_IF_ERROR(side->control_comms_.sending[0]->Register(side->words_.bytes()));
  WEFT_RETURN_IF_ERROR(side->control_comms_.receiving[0]->Register(side->words_.bytes()));
  WEFT_RETURN_IF_ERROR(side->Exchange(0).status());
  return side;
}

absl::StatusOr<driver::Rank::Connections> BenchSide::Connect(size_t to_server, size_t to_client) {
  const auto exchange =
      [&](const std::vector<Handle>& ours) -> absl::StatusOr<std::vector<Handle>> {
    // The client writes first, since two large writes at once could deadlock.
    if (client()) WEFT_RETURN_IF_ERROR(bootstrap_.WriteAll(ours));
    WEFT_ASSIGN_OR_RETURN(auto theirs,
                          bootstrap_.ReadAll<Handle>(client() ? to_server : to_client));
    if (!client()) WEFT_RETURN_IF_ERROR(bootstrap_.WriteAll(ours));
    return theirs;
  };
  return rank_.Connect(client() ? to_client : to_server, exchange);
}

absl::StatusOr<uint64_t> BenchSide::Exchange(uint64_t word) {
  const auto outgoing = words_.bytes().first(sizeof(word));
  const auto incoming = words_.bytes().subspan(sizeof(word), sizeof(word));
  std::memcpy(outgoing.data(), &word, sizeof(word));
  driver::CommDriver& sender = *control_comms_.sending[0];
  driver::CommDriver& receiver = *control_comms_.receiving[0];
  sender.AddMessages(1);
  receiver.AddMessages(1);
  WEFT_RETURN_IF_ERROR(receiver.Post(incoming));
  WEFT_RETURN_IF_ERROR(sender.Post(outgoing));
  WEFT_RETURN_IF_ERROR(sender.AwaitOldest().status());
  WEFT_RETURN_IF_ERROR(receiver.AwaitOldest().status());
  std::memcpy(&word, incoming.data(), sizeof(word));
  return word;
}

}  // namespace weft::perf
