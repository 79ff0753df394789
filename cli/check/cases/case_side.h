#pragma once

#include <functional>
#include <initializer_list>
#include <memory>
#include <string_view>

#include "cli/check/harness/rank.h"
#include "core/bytes.h"

namespace weft::check {

// What the load and init cases learn about the plugin.
struct PluginFacts {
  ShortString<64> name;
  int version;
  int devices;
  // Whether received data lands in host memory, rather than being unpacked by a GPU kernel.
  bool delivers_to_host;
};

// The plugin to check, and how strictly.
struct PluginUnderTest {
  std::string path;
  int version = Plugin::kMaxVersion;
  int device = 0;
  // NCCL sends no larger message.
  size_t max_message_size = 1024 * kMiB;
  bool pedantic = false;
  // If set, creates each rank, given the ABI version.
  std::function<std::unique_ptr<Rank>(int)> make_rank;
};

// One side of a case: the sender, the receiver, or the only side.
class CaseSide : NonMovable {
 public:
  const PluginUnderTest& target() const { return target_; }
  bool is_sender() const { return is_sender_; }
  driver::BootstrapSocket& bootstrap() { return bootstrap_; }
  virtual PluginFacts& facts() = 0;

  // The default ranks. Each is created on first use, and finalized after the case.
  Rank& rank();
  Rank& second_rank();
  std::unique_ptr<Rank> NewRank() { return NewRank(target_.version); }
  virtual std::unique_ptr<Rank> NewRank(int version) = 0;

  // Opens a connection with the other side, and returns this side's comm.
  std::unique_ptr<TestComm> Connect(size_t buffer_size) {
    return Connect(rank(), is_sender_, buffer_size);
  }
  std::unique_ptr<TestComm> Connect(Rank& own, bool sending, size_t buffer_size);
  // Waits for the other side, without calling the plugin.
  void Barrier() { RequireOk(bootstrap_.Barrier()); }

  // These require Isolation::kProcesses. Each returns once it has taken effect.
  virtual void FreezePeer() = 0;
  virtual void ResumePeer() = 0;
  virtual void KillPeer() = 0;
  virtual void AwaitPeerExit() = 0;
  // Marks this side as passed, and exits without closing anything.
  virtual void Exit() = 0;

 protected:
  CaseSide(const PluginUnderTest& target, bool is_sender, driver::BootstrapSocket& bootstrap)
      : target_(target), is_sender_(is_sender), bootstrap_(bootstrap) {}
  ~CaseSide() = default;

  void FinalizeRanks();

 private:
  Rank& GetOrCreateRank(std::unique_ptr<Rank>& rank);

  const PluginUnderTest& target_;
  const bool is_sender_;
  driver::BootstrapSocket& bootstrap_;
  std::unique_ptr<Rank> rank_;
  std::unique_ptr<Rank> second_rank_;
};

// Skips the case if maxRecvs is below `minimum`. Otherwise returns maxRecvs, capped at 64.
size_t SkipUnlessMaxRecvs(size_t minimum, Rank& rank);
// Skips the case under an older ABI.
void SkipUnlessVersion(int minimum, Rank& rank);

// Requires that `what` returned an error and logged a warning. Pedantic mode also requires exactly
// `code`, and a single warning that contains all of `words`.
void ExpectError(std::string_view what, Result result, Result code,
                 std::initializer_list<std::string_view> words,
                 SourceLocation where = SourceLocation::current());
// Like ExpectError, but checks only the warning.
void ExpectWarning(std::string_view what, std::initializer_list<std::string_view> words,
                   SourceLocation where = SourceLocation::current());

// Posts a send before its receive is posted. The ABI lets a plugin refuse, which skips the case.
void* PostEarlySend(TestComm& sender, size_t offset, size_t size, uint64_t seed, int tag = 0);
// Like PostEarlySend, but also waits for the send to complete, and skips the case if it does not.
void CompleteEarlySend(TestComm& sender, size_t size, uint64_t seed, int tag = 0);
// Completes a receive at `offset`, which must then hold exactly this message.
void ExpectMessage(TestComm& receiver, void* request, size_t offset, size_t size, uint64_t seed,
                   SourceLocation where = SourceLocation::current());

}  // namespace weft::check
