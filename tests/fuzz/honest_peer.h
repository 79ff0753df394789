#pragma once

#include <memory>

#include "tests/fuzz/api_driver.h"
#include "tests/fuzz/fuzz_env.h"

namespace weft::fuzz {

// A well-behaved worker with a connection to and from the worker under test. A receive from this
// peer is always pending, for a stray message or write to hit. Must outlive the worker under test.
class HonestPeer : NonMovable {
 public:
  explicit HonestPeer(FuzzEnv& env) : worker_(env.OpenWorker(1)) {}

  void ConnectWith(const FuzzWorker& tested);

  // The connect handles of the two workers.
  const control::ConnectHandle& tested_handle() const { return inbound_.handle; }
  const control::ConnectHandle& own_handle() const { return outbound_.handle; }
  Comm& tested_receiver() const { return inbound_.receiver->comm(); }

  // Transfers a message each way, and checks its bytes.
  void Exchange();
  void CheckMemory() const;

 private:
  struct Connection {
    control::ConnectHandle handle;
    std::unique_ptr<ApiDriver> sender;
    std::unique_ptr<ApiDriver> receiver;
  };

  static Connection Connect(const FuzzWorker& from, const FuzzWorker& to);
  void Transfer(Connection& connection);

  Connection inbound_;
  Connection outbound_;
  uint8_t messages_ = 0;
  // Declared last, so that the worker releases the drivers' memory before that is freed.
  const FuzzWorker worker_;
};

}  // namespace weft::fuzz
