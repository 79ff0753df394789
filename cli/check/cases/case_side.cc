#include "cli/check/cases/case_side.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "cli/check/cases/groups.h"

namespace weft::check {
namespace {

// Long enough for a plugin that connects lazily, on first use.
constexpr Duration kSkipTimeout = std::chrono::seconds(2);

// Skips the case on timeout. Pedantic mode keeps waiting, since Weft must meet the condition.
void AwaitOrSkip(const char* what, absl::FunctionRef<bool()> condition, const char* skip_reason) {
  const Instant deadline = Clock::now() + kSkipTimeout;
  Await(what, [&] {
    const bool late = !IsPedantic() && Clock::now() > deadline;
    if (condition()) return true;
    if (late) Skip(skip_reason);
    return false;
  });
}

}  // namespace

const std::vector<Case>& AllCases() {
  static const std::vector<Case> kCases = [] {
    std::vector<Case> all;
    for (const auto group :
         {SetupCases, TransferCases, BadInputCases, CapacityCases, TeardownCases}) {
      std::ranges::copy(group(), std::back_inserter(all));
    }
    std::ranges::stable_sort(all, std::less(), &Case::level);
    return all;
  }();
  return kCases;
}

Rank& CaseSide::rank() { return GetOrCreateRank(rank_); }
Rank& CaseSide::second_rank() { return GetOrCreateRank(second_rank_); }

Rank& CaseSide::GetOrCreateRank(std::unique_ptr<Rank>& rank) {
  if (rank == nullptr) {
    rank = NewRank();
    // Discards init's warnings about this host, which are unrelated to the case.
    TakeWarnings();
  }
  return *rank;
}

void CaseSide::FinalizeRanks() {
  second_rank_.reset();
  rank_.reset();
}

std::unique_ptr<TestComm> CaseSide::Connect(Rank& own, bool sending, size_t buffer_size) {
  return sending ? own.ConnectOver(bootstrap_, buffer_size)
                 : own.AcceptOver(bootstrap_, buffer_size);
}

size_t SkipUnlessMaxRecvs(size_t minimum, Rank& rank) {
  const int max_recvs = rank.Properties().maxRecvs;
  if (std::cmp_less(max_recvs, minimum)) Skip(absl::StrCat("maxRecvs is ", max_recvs));
  // NCCL's own groups are no larger.
  return std::min<size_t>(static_cast<size_t>(max_recvs), 64);
}

void SkipUnlessVersion(int minimum, Rank& rank) {
  if (rank.plugin().version() < minimum) Skip(absl::StrCat("it needs ABI v", minimum, " or newer"));
}

void ExpectError(std::string_view what, Result result, Result code,
                 std::initializer_list<std::string_view> words, SourceLocation where) {
  if (result == Result::kSuccess) Fail(absl::StrCat(what, " got no error"), where);
  if (IsPedantic() && result != code) {
    Fail(absl::StrCat(what, " got code ", static_cast<int>(result)), where);
  }
  ExpectWarning(what, words, where);
}

void ExpectWarning(std::string_view what, std::initializer_list<std::string_view> words,
                   SourceLocation where) {
  const std::vector<std::string> warnings = TakeWarnings();
  if (warnings.empty()) Fail(absl::StrCat(what, " got no warning that says why"), where);
  const auto logged = [&](std::string_view word) { return absl::StrContains(warnings[0], word); };
  if (IsPedantic() && (warnings.size() != 1 || !std::ranges::all_of(words, logged))) {
    Fail(absl::StrCat(what, " got these warnings: ", absl::StrJoin(warnings, " | ")), where);
  }
}

void* PostEarlySend(TestComm& sender, size_t offset, size_t size, uint64_t seed, int tag) {
  if (IsPedantic()) return sender.Send(offset, size, seed, tag);
  sender.Fill(offset, size, seed);
  void* request = nullptr;
  const auto accepted = [&] {
    RequireOk("isend", sender.TryPost(offset, size, &request, tag));
    return request != nullptr;
  };
  AwaitOrSkip("isend to return a request", accepted,
              "isend takes no message while the receiver is idle");
  return request;
}

void CompleteEarlySend(TestComm& sender, size_t size, uint64_t seed, int tag) {
  void* request = PostEarlySend(sender, 0, size, seed, tag);
  const auto done = [&] {
    const std::optional<RequestResult> outcome = sender.Test(request);
    if (outcome) RequireOk("test", outcome->result);
    return outcome.has_value();
  };
  AwaitOrSkip("a send to complete", done, "a send is not done before its receive is posted");
}

void ExpectMessage(TestComm& receiver, void* request, size_t offset, size_t size, uint64_t seed,
                   SourceLocation where) {
  if (const size_t reported = receiver.Complete(request, where); reported != size) {
    Fail(absl::StrCat("test reported ", reported, " bytes for a message of ", size), where);
  }
  if (!receiver.HasPattern(offset, size, seed)) {
    Fail(absl::StrCat("a message of ", size, " bytes arrived with other bytes"), where);
  }
}

}  // namespace weft::check
