#pragma once

#include <memory>

#include "tests/fuzz/caller.h"
#include "tests/fuzz/stage.h"

namespace weft::fuzz {

// An honest station with a connection to and from the one under test. A receive from it is always
// pending, for a stray message or write to hit. It must outlive the station under test.
class Bystander : Pinned {
 public:
  explicit Bystander(Stage& stage) : own_(stage.OpenStation(1)) {}

  void ConnectWith(Station& tested);

  // The handles that the two stations gave out.
  const link::Handle& tested_handle() const { return inward_.handle; }
  const link::Handle& own_handle() const { return outward_.handle; }
  Comm& tested_receiver() const { return inward_.receiver->comm(); }

  // Carries a message each way, and checks it.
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
  // Last, so that it lets go of the callers' memory first.
  const std::unique_ptr<Station> own_;
};

}  // namespace weft::fuzz
