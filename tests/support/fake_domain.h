#pragma once

#include <rdma/fi_endpoint.h>

#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>

#include "fabric/ofi/mr_registrar.h"

namespace weft::test {

// Just enough of a provider to register memory, in any mode. It fails the test on a call that the
// mode forbids.
class FakeDomain : NonMovable {
 public:
  explicit FakeDomain(int mode, size_t key_bytes = 4);

  fabric::MrRegistrar& registrar() { return *registrar_; }

  size_t open_regions();
  size_t total_regions();
  // The range that was passed to the provider for this MR.
  std::span<std::byte> RangeOf(const fabric::MemoryRegion& region);
  // 1 for the first region opened, and so on.
  size_t SerialOf(const fabric::MemoryRegion& region);
  // Makes the next "register", "bind", "enable" or "close" fail.
  void FailNext(std::string call) { failing_ = std::move(call); }

 private:
  struct Region {
    fid_mr object;
    std::span<std::byte> range;
    size_t serial;
    uint64_t key;
    bool bound;
  };

  static FakeDomain& Of(fid* object) { return *static_cast<FakeDomain*>(object->context); }
  static int Register(fid* domain, const fi_mr_attr* attributes, uint64_t, fid_mr** out);
  static int Bind(fid* region, fid* endpoint, uint64_t);
  static int Enable(fid* region, int command, void*);
  static int Close(fid* region);
  bool ShouldFail(std::string_view call);

  const int mode_;
  const size_t key_bytes_;
  const fabric::Library library_;
  fi_ops_mr registration_calls_{.size = sizeof(fi_ops_mr), .regattr = &Register};
  fi_ops region_calls_{.size = sizeof(fi_ops), .close = &Close, .bind = &Bind, .control = &Enable};
  fid_domain domain_{.fid = {.context = this}, .mr = &registration_calls_};
  fid_ep endpoint_{};

  std::mutex mutex_;
  std::map<const void*, std::unique_ptr<Region>> regions_;
  size_t total_regions_ = 0;
  std::string failing_;
  std::unique_ptr<IdPool> keys_;
  std::unique_ptr<fabric::MrRegistrar> registrar_;
};

// The libfabric that this test was told to run on.
fabric::Library TestLibrary();

}  // namespace weft::test
