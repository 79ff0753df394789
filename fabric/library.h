#pragma once

#include <rdma/fabric.h>

#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "fabric/fid.h"

namespace weft::fabric {

using InfoList = std::unique_ptr<fi_info, void (*)(fi_info*)>;

// The few functions that libfabric exports; the rest of its API goes through its objects. It is
// opened at run time so that the plugin always loads, and never closed because its providers leave
// threads and handlers behind. Thread-safe.
class Library {
 public:
  static absl::StatusOr<Library> Open(const std::string& file);
  // By anyone in this process.
  static bool IsLoaded(const std::string& file);

  // As from FI_VERSION.
  uint32_t version() const { return version_; }
  // As the loader has found it.
  const std::string& path() const { return path_; }
  // "libfabric 2.6 (/usr/lib/libfabric.so.1)".
  const std::string& description() const { return description_; }

  // Null when no provider fits the hints.
  absl::StatusOr<InfoList> GetInfo(const fi_info& hints) const;
  // Only libfabric knows how long its structs are.
  absl::StatusOr<InfoList> Copy(const fi_info& entry) const;
  absl::StatusOr<Fid<fid_fabric>> OpenFabric(fi_fabric_attr& attributes) const;

  // Names the call and libfabric's reason. `code` may have either sign.
  absl::Status Error(std::string_view call, ssize_t code) const;
  absl::Status Check(std::string_view call, ssize_t code) const {
    return code == 0 ? absl::OkStatus() : Error(call, code);
  }

  // Runs `open`, which takes a T** and returns libfabric's code.
  template <typename T, typename Opener>
  absl::StatusOr<Fid<T>> Make(std::string_view call, Opener open) const {
    T* object = nullptr;
    if (const int code = open(&object); code != 0) return Error(call, code);
    return Fid<T>(object);
  }

 private:
  Library() = default;

  uint32_t version_ = 0;
  std::string path_;
  std::string description_;
  decltype(&fi_getinfo) getinfo_ = nullptr;
  decltype(&fi_dupinfo) dupinfo_ = nullptr;
  decltype(&fi_freeinfo) freeinfo_ = nullptr;
  decltype(&fi_fabric) fabric_ = nullptr;
  const char* (*strerror_)(int) = nullptr;
};

}  // namespace weft::fabric
