#pragma once

#include <memory>

#include "tests/fuzz/caller.h"
#include "tests/fuzz/stage.h"

namespace weft::fuzz {

// A well-behaved worker with a connection to and from the worker under test. A receive from this
// peer is always pending, for a stray message or write to hit. Must outlive the worker under test.
class Bystander : Pinned {
 public:
  explicit Bystander(Stage& stage) : own_(stage.OpenStation(1)) {}

  void ConnectWith(Station& tested);

  // The connect handles of the two workers.
  const link::Handle& tested_handle() const { return inward_.handle; }
  const link::Handle& own_handle() const { return outward_.handle; }
  Comm& tested_receiver() const { return inward_.receiver->comm(); }

  // Transfers a message each way, and checks its bytes.
  void Exchange();
  void CheckMemory() const;

 private:
  struct Connection {
    link::Handle handle;
    std::unique_ptr<Caller> sender;
    std::unique_ptr<Caller> receiver;
  };

  static Connection Connect(Station& from, Station& to);
  void Carry(Connection& connection);

  Connection inward_;
  Connection outward_;
  uint8_t messages_ = 0;
  // Declared last, so that the worker releases the drivers' memory before that is freed.
  const std::unique_ptr<Station> own_;
};

}  // namespace weft::fuzz
