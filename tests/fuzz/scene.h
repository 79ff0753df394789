#pragma once

#include <array>
#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "tests/fuzz/bystander.h"
#include "tests/fuzz/raw_peer.h"

namespace weft::fuzz {

// One run: a real station, a raw peer that sends it what the input says, and a bystander.
class Scene : Pinned {
 public:
  enum class Step {
    // The raw peer's.
    kHello,
    kWelcome,
    kPacket,
    kHandshake,
    kRecord,
    kData,
    kRestart,
    // Calls on the station.
    kListen,
    kDial,
    kSend,
    kReceive,
    kTest,
    // Any of those that end something, or take long: closing, deregistering, waiting.
    kRare,
  };

  explicit Scene(Input& input);

  // Connects the station and the raw peer properly, twice each way. The input may then aim at one
  // connection of each pair, and the other must survive that.
  void Establish();
  // Takes steps from `menu` until the input ends, checks the comms that were not aimed at, and
  // closes the station.
  void Play(std::span<const Step> menu);

 private:
  struct Spared {
    RawPeer::Connection& connection;
    Caller& caller;
  };

  fabric::RemoteBuffer RegisterSink();
  RawPeer::Connection& Listen();
  RawPeer::Connection& Dial(Input& input);
  Caller& Await(RawPeer::Connection& connection, Input& input);
  void CollectComms();
  void Round();

  void Take(Step step);
  void TakeRareStep();
  Caller* Choose(Comm::Direction direction);
  void Post(Comm::Direction direction);
  void EndComm(Caller& caller, void (Caller::*end)());

  void CheckMemory() const;
  void CheckSpared(const Spared& spared);
  void Leave();

  Input& input_;
  Stage stage_;
  // These hold memory that the station uses.
  std::array<std::byte, kLargestSize> sink_{};
  std::deque<Caller> callers_;
  Bystander bystander_;
  const std::unique_ptr<Station> station_;
  std::unique_ptr<RawLink> link_;
  std::unique_ptr<RawPeer> peer_;

  std::vector<Listener*> listeners_;
  std::vector<link::Handle> dials_;
  uint64_t tokens_made_ = 0;
  std::vector<Spared> spared_;
  // Where a transfer could not be ended, the station shuts its rails, and so fails every comm.
  bool shut_ = false;
};

}  // namespace weft::fuzz
