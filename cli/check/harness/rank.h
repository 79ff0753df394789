#pragma once

#include <memory>
#include <vector>

#include "cli/check/harness/end.h"
#include "cli/driver/line.h"

namespace weft::check {

using Properties = nccl::Properties<Plugin::kNewestVersion>;

struct Listening {
  Handle handle;
  void* listener;
};

// One communicator rank, from init to finalize. Must outlive its ends.
class Rank : Pinned {
 public:
  explicit Rank(std::unique_ptr<Plugin> plugin, int device = 0);
  virtual ~Rank();

  Plugin& plugin() { return *plugin_; }
  // The one that it listens and connects on.
  int device() const { return device_; }
  // Fuses several into one.
  void UseDevices(const std::vector<int>& members);
  check::Properties Properties();

  Listening Listen();
  // Polls until connect gives a comm or an error.
  Result TryConnect(Handle handle, void** comm);
  std::unique_ptr<End> Connect(const Handle& handle, size_t buffer_size);
  // Also closes the listener.
  std::unique_ptr<End> Accept(const Listening& listening, size_t buffer_size);
  // Gives a comm its buffer.
  std::unique_ptr<End> Adopt(void* comm, bool sending, size_t buffer_size);

  // The two halves of a connection with another process.
  std::unique_ptr<End> ConnectOver(driver::Line& line, size_t buffer_size);
  std::unique_ptr<End> AcceptOver(driver::Line& line, size_t buffer_size);

 private:
  virtual std::unique_ptr<Block> NewBlock(size_t size) { return std::make_unique<Block>(size); }

  const std::unique_ptr<Plugin> plugin_;
  int device_;
};

struct Connection {
  // Alternates connect and accept on one thread, as NCCL does with itself.
  Connection(Rank& from, Rank& to, size_t buffer_size);

  // Whether a message of `size` arrives whole.
  [[nodiscard]] bool Carries(size_t size, uint64_t seed = 1) const;
  // Fails unless it does.
  void Carry(size_t size, uint64_t seed = 1, Where where = Where::current()) const;

  std::unique_ptr<End> sender;
  std::unique_ptr<End> receiver;
};

}  // namespace weft::check
