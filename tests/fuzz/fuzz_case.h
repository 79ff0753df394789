#pragma once

#include <array>
#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "tests/fuzz/honest_peer.h"
#include "tests/fuzz/raw_peer.h"

namespace weft::fuzz {

// One fuzz run: a real worker, a raw peer whose traffic the input selects, and an honest peer.
class FuzzCase : NonMovable {
 public:
  enum class Step {
    // Actions of the raw peer.
    kHello,
    kHelloAck,
    kPacket,
    kHandshake,
    kRecord,
    kData,
    kRestart,
    // Calls on the worker.
    kListen,
    kConnect,
    kSend,
    kReceive,
    kTest,
    // One of the calls that end something or take long: close, deregister or wait.
    kRare,
  };

  explicit FuzzCase(Input& input);

  // Connects the worker and the raw peer properly, twice each way. The input may then target one
  // connection of each pair; the other is exempt and must survive.
  void Establish();
  // Runs steps chosen from `steps` until the input ends, checks the comms that were not targeted,
  // and closes the worker.
  void Run(std::span<const Step> steps);

 private:
  struct ExemptComm {
    RawPeer::Connection& connection;
    ApiDriver& driver;
  };

  fabric::RemoteBuffer RegisterSink();
  RawPeer::Connection& Listen();
  RawPeer::Connection& Connect(Input& input);
  ApiDriver& CompleteHandshake(RawPeer::Connection& connection, Input& input);
  void CollectComms();
  void RunRound();

  void RunStep(Step step);
  void RunRareStep();
  ApiDriver* Choose(Direction direction);
  void Post(Direction direction);
  void EndComm(ApiDriver& driver, void (ApiDriver::*end)());

  void CheckMemory() const;
  void CheckExempt(const ExemptComm& exempt);
  void Shutdown();

  Input& input_;
  FuzzEnv env_;
  // Declared before the worker, which uses their memory.
  std::array<std::byte, kMaxSize> sink_{};
  std::deque<ApiDriver> drivers_;
  HonestPeer honest_peer_;
  const FuzzWorker worker_;
  std::unique_ptr<RawControlPlane> control_;
  std::unique_ptr<RawPeer> peer_;

  std::vector<Listener*> listeners_;
  std::vector<control::ConnectHandle> pending_connects_;
  uint64_t conn_ids_made_ = 0;
  std::vector<ExemptComm> exempt_;
  // Set once an unfinished transfer has made the worker close its rails, which fails every comm.
  bool rails_closed_ = false;
};

}  // namespace weft::fuzz
