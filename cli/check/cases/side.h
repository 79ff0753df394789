#pragma once

#include <functional>
#include <initializer_list>
#include <memory>
#include <string_view>

#include "cli/check/harness/rank.h"
#include "core/bytes.h"

namespace weft::check {

// What the first cases find out.
struct Facts {
  ShortString<64> name;
  int version;
  int devices;
  // Whether its data ends in host memory, rather than in a GPU kernel that unpacks it.
  bool delivers_to_host;
};

// What is checked, and how closely.
struct Subject {
  std::string path;
  int version = Plugin::kNewestVersion;
  int device = 0;
  // NCCL sends no more at once.
  size_t largest_message = 1024 * kMiB;
  bool pedantic = false;
  // If set, it makes the ranks, from a version.
  std::function<std::unique_ptr<Rank>(int)> make_rank;
};

// One side of a case: the only one, or the sender or the receiver.
class Side : Pinned {
 public:
  const Subject& subject() const { return subject_; }
  bool sends() const { return sends_; }
  driver::Line& line() { return line_; }
  virtual Facts& facts() = 0;

  // Its usual ranks, which start at their first use and are finalized after the case.
  Rank& rank();
  Rank& second_rank();
  std::unique_ptr<Rank> NewRank() { return NewRank(subject_.version); }
  virtual std::unique_ptr<Rank> NewRank(int version) = 0;

  // Its end of a new connection with the other side.
  std::unique_ptr<End> Join(size_t buffer_size) { return Join(rank(), sends_, buffer_size); }
  std::unique_ptr<End> Join(Rank& own, bool sending, size_t buffer_size);
  // Makes no call to the plugin until the other side is here too.
  void Meet() { Succeed(line_.Meet()); }

  // These need processes. Each returns once it has taken effect.
  virtual void FreezeOther() = 0;
  virtual void ThawOther() = 0;
  virtual void KillOther() = 0;
  virtual void AwaitOthersExit() = 0;
  // Passes, and exits without closing anything.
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

// The rank's maxRecvs. Skips the case if that is below `least`.
size_t NeedGroupsOf(size_t least, Rank& rank);
// Skips the case under an older ABI.
void NeedVersion(int least, Rank& rank);

// `what` must have got an error and a warning. A pedantic referee wants this very code, and one
// warning with all the words.
void ExpectError(std::string_view what, Result result, Result code,
                 std::initializer_list<std::string_view> words, Where where = Where::current());
// The same for a warning alone.
void ExpectWarning(std::string_view what, std::initializer_list<std::string_view> words,
                   Where where = Where::current());

// Posts a send whose receive is not posted. The ABI lets a plugin refuse that, which skips the
// case.
void* SendAhead(End& sender, size_t offset, size_t size, uint64_t seed, int tag = 0);
// The same for a send that must also be done before its receive is posted.
void FinishAhead(End& sender, size_t size, uint64_t seed, int tag = 0);
// Completes a receive at `offset`, which must then hold exactly this message.
void ExpectMessage(End& receiver, void* request, size_t offset, size_t size, uint64_t seed,
                   Where where = Where::current());

}  // namespace weft::check
