#pragma once

#include <deque>
#include <span>
#include <string>
#include <vector>

#include "tests/seeded/plan.h"
#include "tests/support/test_rank.h"

// The two ends of a flow, which call the plugin as NCCL's proxy does and check what it answers.

namespace weft::seeded {

enum class Turn { kIdle, kStep, kError };

struct Memory {
  std::span<std::byte> buffer;
  // The buffer, or a pool that it is part of.
  std::span<std::byte> registered;
};

// Its buffer holds poison wherever no request is in flight.
class End : Pinned {
 public:
  virtual ~End() = default;

  // Makes a few calls. Unless it is `pressed`, it may leave out some that it could make.
  Turn TakeTurn(sim::Dice& dice, bool pressed);
  bool connected() const { return comm_ != nullptr; }
  bool finished() const { return comm_ != nullptr && unfinished_ == 0; }
  bool wants_to_close() const { return finished() && habits_.closes_when_done; }
  size_t messages_done() const { return flow_.messages.size() - unfinished_; }
  std::string Describe() const;

  // In NCCL's order, whatever is in flight: deregisters, reuses the buffer, and closes.
  void Close();
  bool closed() const { return closed_; }
  // For when nothing can be under way any more.
  void ExpectNoStrayBytes() const;

 protected:
  End(std::string name, test::TestRank& rank, const Flow& flow, const Habits& habits,
      const Memory& memory, std::byte poison);

  virtual test::Result Open() = 0;
  virtual Turn Post(sim::Dice& dice) = 0;
  virtual Turn Test() = 0;
  virtual void PoisonWhatIsInFlight() = 0;
  virtual test::Result CloseComm() = 0;

  std::span<std::byte> BytesOf(const Message& message) const;
  // Checks a message that is reported done, and reuses its place at once.
  void Retire(const Message& message, int reported_size);

  const std::string name_;
  test::TestRank& rank_;
  const Flow& flow_;
  const Habits& habits_;
  const std::span<std::byte> buffer_;
  const std::byte poison_;
  void* comm_ = nullptr;
  void* memory_ = nullptr;

 private:
  Turn Connect();

  const std::span<std::byte> registered_;
  size_t unfinished_;
  bool closed_ = false;
};

class ReceiveEnd final : public End {
 public:
  // Listens at once.
  ReceiveEnd(size_t index, test::TestRank& rank, const Flow& flow, const Memory& memory);

  const test::Handle& handle() const { return listening_.handle; }

 private:
  struct InFlight {
    void* request;
    std::span<const Message> group;
  };

  test::Result Open() override;
  Turn Post(sim::Dice& dice) override;
  Turn Test() override;
  void PoisonWhatIsInFlight() override;
  test::Result CloseComm() override;

  test::Listening listening_;
  std::span<const size_t> unposted_groups_;
  std::span<const Message> unposted_;
  std::deque<InFlight> in_flight_;
};

class SendEnd final : public End {
 public:
  SendEnd(size_t index, test::TestRank& rank, const Flow& flow, const Memory& memory,
          const test::Handle& handle);

 private:
  struct Source {
    std::vector<const Message*> messages;
    // One for each message that has been posted.
    std::vector<void*> requests;
    size_t done = 0;
  };

  test::Result Open() override;
  Turn Post(sim::Dice& dice) override;
  Turn Test() override;
  void PoisonWhatIsInFlight() override;
  test::Result CloseComm() override;

  Turn PostFrom(Source& source);

  test::Handle handle_;
  std::vector<Source> sources_;
};

}  // namespace weft::seeded
