#pragma once

#include <functional>
#include <initializer_list>
#include <memory>
#include <string_view>

#include "cli/check/harness/rank.h"
#include "core/bytes.h"

namespace weft::check {

// What the load and init cases learn about the plugin.
struct Facts {
  ShortString<64> name;
  int version;
  int devices;
  // Whether received data lands in host memory, rather than being unpacked by a GPU kernel.
  bool delivers_to_host;
};

// The plugin to check, and how strictly.
struct Subject {
  std::string path;
  int version = Plugin::kNewestVersion;
  int device = 0;
  // NCCL sends no larger message.
  size_t largest_message = 1024 * kMiB;
  bool pedantic = false;
  // If set, creates each rank, given the ABI version.
  std::function<std::unique_ptr<Rank>(int)> make_rank;
};

// One side of a case: the sender, the receiver, or the only side.
class Side : Pinned {
 public:
  const Subject& subject() const { return subject_; }
  bool sends() const { return sends_; }
  driver::Line& line() { return line_; }
  virtual Facts& facts() = 0;

  // The default ranks. Each is created on first use, and finalized after the case.
  Rank& rank();
  Rank& second_rank();
  std::unique_ptr<Rank> NewRank() { return NewRank(subject_.version); }
  virtual std::unique_ptr<Rank> NewRank(int version) = 0;

  // Opens a connection with the other side, and returns this side's comm.
  std::unique_ptr<End> Join(size_t buffer_size) { return Join(rank(), sends_, buffer_size); }
  std::unique_ptr<End> Join(Rank& own, bool sending, size_t buffer_size);
  // Waits for the other side, without calling the plugin.
  void Meet() { Succeed(line_.Meet()); }

  // These require Isolation::kProcesses. Each returns once it has taken effect.
  virtual void FreezeOther() = 0;
  virtual void ThawOther() = 0;
  virtual void KillOther() = 0;
  virtual void AwaitOthersExit() = 0;
  // Marks this side as passed, and exits without closing anything.
  virtual void Exit() = 0;

 protected:
  Side(const Subject& subject, bool sends, driver::Line& line)
      : subject_(subject), sends_(sends), line_(line) {}
  ~Side() = default;

  void FinalizeRanks();

 private:
  Rank& Started(std::unique_ptr<Rank>& rank);

  const Subject& subject_;
  const bool sends_;
  driver::Line& line_;
  std::unique_ptr<Rank> rank_;
  std::unique_ptr<Rank> second_rank_;
};

// Skips the case if maxRecvs is below `minimum`. Otherwise returns maxRecvs, capped at 64.
size_t NeedGroupsOf(size_t least, Rank& rank);
// Skips the case under an older ABI.
void NeedVersion(int least, Rank& rank);

// Requires that `what` returned an error and logged a warning. Pedantic mode also requires exactly
// `code`, and a single warning that contains all of `words`.
void ExpectError(std::string_view what, Result result, Result code,
                 std::initializer_list<std::string_view> words, Where where = Where::current());
// Like ExpectError, but checks only the warning.
void ExpectWarning(std::string_view what, std::initializer_list<std::string_view> words,
                   Where where = Where::current());

// Posts a send before its receive is posted. The ABI lets a plugin refuse, which skips the case.
void* SendAhead(End& sender, size_t offset, size_t size, uint64_t seed, int tag = 0);
// Like PostEarlySend, but also waits for the send to complete, and skips the case if it does not.
void FinishAhead(End& sender, size_t size, uint64_t seed, int tag = 0);
// Completes a receive at `offset`, which must then hold exactly this message.
void ExpectMessage(End& receiver, void* request, size_t offset, size_t size, uint64_t seed,
                   Where where = Where::current());

}  // namespace weft::check
