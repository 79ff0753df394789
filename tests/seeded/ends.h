#pragma once

#include <deque>
#include <span>
#include <string>
#include <vector>

#include "tests/seeded/landings.h"
#include "tests/seeded/plan.h"
#include "tests/support/test_rank.h"

// The two ends of a flow. They call the plugin as NCCL's proxy does, and check the results.

namespace weft::seeded {

enum class Turn { kIdle, kStep, kError };

// The part of an arena's buffer that backs one region of a layout.
struct Lot {
  std::span<std::byte> bytes() const { return block.bytes().subspan(offset, size); }

  const test::Block& block;
  size_t offset;
  size_t size;
  bool registers_whole_block;
};

// The progress of one flow, as seen by its two ends.
struct Story {
  enum class Stage : uint8_t { kUnposted, kInFlight, kDone, kGivenUp };

  explicit Story(const Flow& flow) : sends(flow.messages.size()), receives(flow.messages.size()) {}

  // Indexed by message.
  std::vector<Stage> sends;
  std::vector<Stage> receives;
  size_t flushes = 0;
  bool flush_failed = false;
};

// A send or receive comm. Its memory holds poison wherever no request is in flight.
class End : Pinned {
 public:
  struct Needs {
    size_t index;
    test::TestRank& rank;
    const Flow& flow;
    std::vector<Lot> lots;
    Story& story;
  };

  virtual ~End() = default;

  // Makes a few plugin calls. Unless `force_calls` is set, it may skip some at random.
  Turn TakeTurn(sim::Dice& dice, bool pressed);
  size_t flow() const { return index_; }
  bool sends() const { return side_ == Side::kSender; }
  bool connected() const { return comm_ != nullptr; }
  bool finished() const { return comm_ != nullptr && unfinished_ == 0; }
  bool wants_to_close() const { return finished() && habits_.closes_when_done; }
  size_t messages_done() const { return flow_.messages.size() - unfinished_; }
  bool has_requests_in_flight() const;
  // True for a receiver with receives in flight (posted or attempted) whose sends are all done.
  bool awaits_only_done_sends() const;
  std::string Describe() const;

  // Deregisters, reuses the memory and closes, in NCCL's order, even with requests in flight.
  void Close();
  bool closed() const { return closed_; }
  // Call only when no transfer can be in flight any more.
  void ExpectNoStrayBytes() const;

 protected:
  enum class Side { kSender, kReceiver };

  End(Side side, const Needs& needs);

  virtual test::Result Open() = 0;
  virtual Turn Post(sim::Dice& dice) = 0;
  virtual Turn Test() = 0;
  // Called for a message that was in flight when its memory was deregistered.
  virtual void Forsake(size_t) {}
  virtual test::Result CloseComm() = 0;

  // These take a message's index.
  test::Result RegisterFor(size_t message) { return Register(layout_.places[message].region); }
  std::byte* AddressOf(size_t message) const;
  test::Plugin::Buffer BufferOf(size_t message, size_t size) const;
  std::span<std::byte> BytesOf(size_t message) const;
  // Checks the size and data of a completed message, and poisons its buffer immediately.
  void Retire(size_t message, int reported_size);

  const Side side_;
  const size_t index_;
  const std::string name_;
  test::TestRank& rank_;
  const Flow& flow_;
  const Habits& habits_;
  const Layout& layout_;
  Story& story_;
  std::vector<Story::Stage>& stages_;
  const std::byte poison_;
  void* comm_ = nullptr;
  // The messages still to complete. A receive counts until it has been flushed.
  size_t unfinished_;

 private:
  Turn Connect();
  test::Result Register(size_t region);

  const std::vector<Lot> lots_;
  // Indexed by region. Null until the region is registered.
  std::vector<void*> handles_;
  bool closed_ = false;
};

class ReceiveEnd final : public End {
 public:
  // Calls listen.
  ReceiveEnd(const Needs& needs, Landings& landings);

  const test::Handle& handle() const { return listening_.handle; }

 private:
  struct Group {
    size_t first;
    size_t count;
    // The receive request, and later the flush request.
    void* request = nullptr;
    // The messages that the flush must make visible to the GPU.
    std::vector<size_t> to_flush;
  };

  test::Result Open() override;
  Turn Post(sim::Dice& dice) override;
  Turn Test() override;
  void Forsake(size_t message) override;
  test::Result CloseComm() override;

  bool NeedsFlush(size_t message) const {
    return layout_.OnGpu(message) && flow_.messages[message].size != 0;
  }
  Turn TestReceive();
  test::Result StartFlush(Group& group);
  Turn TestFlush();

  Landings& landings_;
  test::Listening listening_;
  std::span<const size_t> unposted_groups_;
  size_t posted_ = 0;
  std::deque<Group> receiving_;
  std::deque<Group> flushing_;
};

class SendEnd final : public End {
 public:
  SendEnd(const Needs& needs, const test::Handle& handle);

 private:
  struct Source {
    std::vector<size_t> messages;
    // One for each message that has been posted.
    std::vector<void*> requests;
    size_t done = 0;
  };

  test::Result Open() override;
  Turn Post(sim::Dice& dice) override;
  Turn Test() override;
  test::Result CloseComm() override;

  Turn PostFrom(Source& source);

  test::Handle handle_;
  std::vector<Source> sources_;
};

}  // namespace weft::seeded
