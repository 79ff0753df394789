#include "cli/perf/side.h"

#include <algorithm>
#include <cstring>

#include "absl/memory/memory.h"

namespace weft::perf {
namespace {

using driver::Handle;

absl::StatusOr<double> SecondsFor(Side::Batch batch, uint64_t operations) {
  const Instant start = Clock::now();
  WEFT_RETURN_IF_ERROR(batch(operations));
  return std::chrono::duration<double>(Clock::now() - start).count();
}

}  // namespace

absl::StatusOr<std::unique_ptr<Side>> Side::Join(driver::Rank& rank, driver::Line& line,
                                                 bool client, Effort effort) {
  WEFT_ASSIGN_OR_RETURN(Pages words, Pages::Map(2 * sizeof(uint64_t)));
  auto side = absl::WrapUnique(new Side(rank, line, client, effort, std::move(words)));
  WEFT_ASSIGN_OR_RETURN(side->own_pipes_, side->Connect(1, 1));
  WEFT_RETURN_IF_ERROR(side->own_pipes_.sending[0]->Register(side->words_.bytes()));
  WEFT_RETURN_IF_ERROR(side->own_pipes_.receiving[0]->Register(side->words_.bytes()));
  WEFT_RETURN_IF_ERROR(side->Swap(0).status());
  return side;
}

absl::StatusOr<driver::Rank::Connections> Side::Connect(size_t to_server, size_t to_client) {
  const auto swap = [&](const std::vector<Handle>& ours) -> absl::StatusOr<std::vector<Handle>> {
    // One side writes first, as both at once could fill the socket.
    if (client_) WEFT_RETURN_IF_ERROR(line_.WriteAll(ours));
    WEFT_ASSIGN_OR_RETURN(auto theirs, line_.ReadAll<Handle>(client_ ? to_server : to_client));
    if (!client_) WEFT_RETURN_IF_ERROR(line_.WriteAll(ours));
    return theirs;
  };
  return rank_.Connect(client_ ? to_client : to_server, swap);
}

absl::StatusOr<uint64_t> Side::Swap(uint64_t word) {
  const auto outgoing = words_.bytes().first(sizeof(word));
  const auto incoming = words_.bytes().subspan(sizeof(word), sizeof(word));
  std::memcpy(outgoing.data(), &word, sizeof(word));
  WEFT_RETURN_IF_ERROR(own_pipes_.receiving[0]->Post(incoming));
  WEFT_RETURN_IF_ERROR(own_pipes_.sending[0]->Post(outgoing));
  WEFT_RETURN_IF_ERROR(own_pipes_.sending[0]->AwaitOldest().status());
  WEFT_RETURN_IF_ERROR(own_pipes_.receiving[0]->AwaitOldest().status());
  std::memcpy(&word, incoming.data(), sizeof(word));
  return word;
}

absl::StatusOr<double> Side::TimeTogether(Batch batch) {
  // The client announces each batch's size, and 0 for the end. The time runs until both are done.
  const auto run = [&](uint64_t operations) -> absl::Status {
    if (client_) WEFT_RETURN_IF_ERROR(Swap(operations).status());
    WEFT_RETURN_IF_ERROR(batch(operations));
    return Swap(0).status();
  };
  if (client_) {
    WEFT_ASSIGN_OR_RETURN(const double seconds, TimeAlone(run));
    WEFT_RETURN_IF_ERROR(Swap(0).status());
    return seconds;
  }
  while (true) {
    WEFT_ASSIGN_OR_RETURN(const uint64_t operations, Swap(0));
    if (operations == 0) return 0.0;
    WEFT_RETURN_IF_ERROR(run(operations));
  }
}

absl::StatusOr<double> Side::TimeAlone(Batch batch) const {
  // The first batch touches the buffers, so it says nothing of the pace.
  constexpr uint64_t kFirstBatch = driver::Pipe::kDepth;
  WEFT_RETURN_IF_ERROR(batch(kFirstBatch));
  const double wanted = std::chrono::duration<double>(effort_.time).count();
  uint64_t operations = effort_.operations;
  for (uint64_t trial = kFirstBatch; operations == 0; trial *= 2) {
    WEFT_ASSIGN_OR_RETURN(const double seconds, SecondsFor(batch, trial));
    if (seconds < wanted / 8) continue;
    operations =
        std::max(trial, static_cast<uint64_t>(static_cast<double>(trial) * wanted / seconds));
  }
  WEFT_ASSIGN_OR_RETURN(const double seconds, SecondsFor(batch, operations));
  return seconds / static_cast<double>(operations);
}

}  // namespace weft::perf
