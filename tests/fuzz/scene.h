#pragma once

#include <array>
#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "tests/fuzz/bystander.h"
#include "tests/fuzz/raw_peer.h"

namespace weft::fuzz {

// One fuzz run: a real worker, a raw peer whose traffic the input selects, and an honest peer.
class Scene : Pinned {
 public:
  enum class Step {
    // Actions of the raw peer.
    kHello,
    kWelcome,
    kPacket,
    kHandshake,
    kRecord,
    kData,
    kRestart,
    // Calls on the worker.
    kListen,
    kDial,
    kSend,
    kReceive,
    kTest,
    // One of the calls that end something or take long: close, deregister or wait.
    kRare,
  };

  explicit Scene(Input& input);

  // Connects the worker and the raw peer properly, twice each way. The input may then target one
  // connection of each pair; the other is exempt and must survive.
  void Establish();
  // Runs steps chosen from `steps` until the input ends, checks the comms that were not targeted,
  // and closes the worker.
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
  // Declared before the worker, which uses their memory.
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
  // Set once an unfinished transfer has made the worker close its rails, which fails every comm.
  bool shut_ = false;
};

}  // namespace weft::fuzz
