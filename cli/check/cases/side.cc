#include "cli/check/cases/side.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "cli/check/cases/groups.h"

namespace weft::check {
namespace {

// Long enough for a plugin that connects lazily, on first use.
constexpr Duration kTimeToOblige = std::chrono::seconds(2);

// Skips the case on timeout. Pedantic mode keeps waiting, since Weft must meet the condition.
void AwaitOrSkip(const char* what, absl::FunctionRef<bool()> condition, const char* otherwise) {
  const Instant deadline = Clock::now() + kTimeToOblige;
  Await(what, [&] {
    const bool late = !Pedantic() && Clock::now() > deadline;
    if (condition()) return true;
    if (late) Skip(otherwise);
    return false;
  });
}

}  // namespace

const std::vector<Case>& AllCases() {
  static const std::vector<Case> kCases = [] {
    std::vector<Case> all;
    for (const auto group :
         {SetUpCases, TransferCases, BadInputCases, CapacityCases, DepartureCases}) {
      std::ranges::copy(group(), std::back_inserter(all));
    }
    std::ranges::stable_sort(all, std::less(), &Case::level);
    return all;
  }();
  return kCases;
}

Rank& Side::rank() { return Started(rank_); }
Rank& Side::second_rank() { return Started(second_rank_); }

Rank& Side::Started(std::unique_ptr<Rank>& rank) {
  if (rank == nullptr) {
    rank = NewRank();
    // Discards init's warnings about this host, which are unrelated to the case.
    TakeWarnings();
  }
  return *rank;
}

void Side::FinalizeRanks() {
  second_rank_.reset();
  rank_.reset();
}

std::unique_ptr<End> Side::Join(Rank& own, bool sending, size_t buffer_size) {
  return sending ? own.ConnectOver(line_, buffer_size) : own.AcceptOver(line_, buffer_size);
}

size_t NeedGroupsOf(size_t least, Rank& rank) {
  const int most = rank.Properties().max_receives;
  if (std::cmp_less(most, least)) Skip(absl::StrCat("maxRecvs is ", most));
  // NCCL's own groups are no larger.
  return std::min<size_t>(static_cast<size_t>(most), 64);
}

void NeedVersion(int least, Rank& rank) {
  if (rank.plugin().version() < least) Skip(absl::StrCat("it needs ABI v", least, " or newer"));
}

void ExpectError(std::string_view what, Result result, Result code,
                 std::initializer_list<std::string_view> words, Where where) {
  if (result == Result::kSuccess) Fail(absl::StrCat(what, " got no error"), where);
  if (Pedantic() && result != code) {
    Fail(absl::StrCat(what, " got code ", static_cast<int>(result)), where);
  }
  ExpectWarning(what, words, where);
}

void ExpectWarning(std::string_view what, std::initializer_list<std::string_view> words,
                   Where where) {
  const std::vector<std::string> warnings = TakeWarnings();
  if (warnings.empty()) Fail(absl::StrCat(what, " got no warning that says why"), where);
  const auto said = [&](std::string_view word) { return absl::StrContains(warnings[0], word); };
  if (Pedantic() && (warnings.size() != 1 || !std::ranges::all_of(words, said))) {
    Fail(absl::StrCat(what, " got these warnings: ", absl::StrJoin(warnings, " | ")), where);
  }
}

void* SendAhead(End& sender, size_t offset, size_t size, uint64_t seed, int tag) {
  if (Pedantic()) return sender.Send(offset, size, seed, tag);
  sender.Fill(offset, size, seed);
  void* request = nullptr;
  const auto taken = [&] {
    Succeed("isend", sender.TryPost(offset, size, &request, tag));
    return request != nullptr;
  };
  AwaitOrSkip("isend to give a request", taken,
              "isend takes no message while the receiver is idle");
  return request;
}

void FinishAhead(End& sender, size_t size, uint64_t seed, int tag) {
  void* request = SendAhead(sender, 0, size, seed, tag);
  const auto done = [&] {
    const std::optional<Finished> finished = sender.Test(request);
    if (finished) Succeed("test", finished->result);
    return finished.has_value();
  };
  AwaitOrSkip("a send to end", done, "a send is not done before its receive is posted");
}

void ExpectMessage(End& receiver, void* request, size_t offset, size_t size, uint64_t seed,
                   Where where) {
  if (const size_t reported = receiver.Complete(request, where); reported != size) {
    Fail(absl::StrCat("test reported ", reported, " bytes for a message of ", size), where);
  }
  if (!receiver.Holds(offset, size, seed)) {
    Fail(absl::StrCat("a message of ", size, " bytes arrived with other bytes"), where);
  }
}

}  // namespace weft::check
