#pragma once

#include <memory>
#include <vector>

#include "cli/check/harness/test_comm.h"
#include "cli/driver/bootstrap_socket.h"

namespace weft::check {

using Properties = nccl::Properties<Plugin::kMaxVersion>;

struct ListenResult {
  Handle handle;
  void* listener;
};

// One communicator rank, from init to finalize. Must outlive its comms.
class Rank : NonMovable {
 public:
  explicit Rank(std::unique_ptr<Plugin> plugin, int device = 0);
  virtual ~Rank();

  Plugin& plugin() { return *plugin_; }
  // The device used for listen and connect.
  int device() const { return device_; }
  // Selects the device. Several members are fused with makeVDevice.
  void UseDevices(const std::vector<int>& members);
  check::Properties Properties();

  ListenResult Listen();
  // Polls until connect returns a comm or an error.
  Result TryConnect(Handle handle, void** comm);
  std::unique_ptr<TestComm> Connect(const Handle& handle, size_t buffer_size);
  // Also closes the listener.
  std::unique_ptr<TestComm> Accept(const ListenResult& listening, size_t buffer_size);
  // Takes ownership of a raw comm, and registers a new buffer with it.
  std::unique_ptr<TestComm> WrapComm(void* comm, bool sending, size_t buffer_size);

  // Connect and accept between two processes, passing the handle over `bootstrap`.
  std::unique_ptr<TestComm> ConnectOver(driver::BootstrapSocket& bootstrap, size_t buffer_size);
  std::unique_ptr<TestComm> AcceptOver(driver::BootstrapSocket& bootstrap, size_t buffer_size);

 private:
  virtual std::unique_ptr<TestBuffer> NewBuffer(size_t size) {
    return std::make_unique<TestBuffer>(size);
  }

  const std::unique_ptr<Plugin> plugin_;
  int device_;
};

struct Connection {
  // Alternates connect and accept on one thread, as NCCL does when a rank connects to itself.
  Connection(Rank& from, Rank& to, size_t buffer_size);

  // Sends one message of `size` bytes, and returns whether it arrived intact.
  [[nodiscard]] bool TryTransfer(size_t size, uint64_t seed = 1) const;
  // Like TryTransfer, but fails the case on a mismatch.
  void ExpectTransfer(size_t size, uint64_t seed = 1,
                      SourceLocation where = SourceLocation::current()) const;

  std::unique_ptr<TestComm> sender;
  std::unique_ptr<TestComm> receiver;
};

}  // namespace weft::check
