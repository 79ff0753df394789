#include "tests/fuzz/honest_peer.h"

#include <array>
#include <thread>

#include "core/check.h"

namespace weft::fuzz {
namespace {

constexpr int kMaxHonestRounds = 1000;
constexpr int kRoundsBeforeSleeping = 200;

}  // namespace

void HonestPeer::ConnectWith(const FuzzWorker& tested) {
  inbound_ = Connect(worker_, tested);
  outbound_ = Connect(tested, worker_);
  for (Connection* connection : {&inbound_, &outbound_}) {
    Check(connection->receiver->Post({kMaxSize}), "the honest peer's comms take a receive");
  }
}

void HonestPeer::Exchange() {
  Transfer(inbound_);
  Transfer(outbound_);
}

void HonestPeer::CheckMemory() const { inbound_.receiver->CheckMemory(); }

HonestPeer::Connection HonestPeer::Connect(const FuzzWorker& from, const FuzzWorker& to) {
  std::array<std::byte, control::kHandleSize> bytes{};
  Listener& listener = *to.connections.Listen(bytes).value();
  Connection connection{control::DecodeHandle(bytes).value()};
  for (int round = 0; !connection.sender || !connection.receiver; ++round) {
    Check(round < kMaxHonestRounds, "the honest peer connects");
    if (Comm* comm =
            connection.sender ? nullptr : from.connections.Connect(connection.handle).value()) {
      connection.sender = std::make_unique<ApiDriver>(*comm);
    }
    if (connection.receiver) {
      to.worker->TryProgress();
    } else if (Comm* comm = to.connections.Accept(listener).value()) {
      connection.receiver = std::make_unique<ApiDriver>(*comm);
    }
  }
  to.connections.Close(listener);
  return connection;
}

void HonestPeer::Transfer(Connection& connection) {
  // No receive is posted once the receiver's buffer memory is used up.
  if (connection.receiver->outstanding() == 0) return;
  const uint8_t salt = ++messages_;
  const size_t size = salt % 3 == 0 ? kEagerLimit : kMaxSize;
  Check(connection.sender->Post({size}, salt), "the honest peer's comms take a send");
  for (int round = 0; connection.sender->outstanding() + connection.receiver->outstanding() != 0;
       ++round) {
    Check(round < kMaxHonestRounds, "the honest peer's message arrives");
    // An endpoint reset needs the clock to advance.
    if (round > kRoundsBeforeSleeping) std::this_thread::sleep_for(std::chrono::milliseconds(50));
    for (ApiDriver* driver : {connection.sender.get(), connection.receiver.get()}) {
      if (driver->outstanding() == 0) {
        PollInBackground(driver->comm().resources());
      } else {
        Check(driver->Test() != ApiDriver::Outcome::kFailed, "the honest peer's comms do not fail");
      }
    }
  }
  Check(connection.receiver->HasReceived(Pattern(salt, size)), "the honest peer's data is exact");
  connection.receiver->Post({kMaxSize});
}

}  // namespace weft::fuzz
