#include "fabric/gpu/gdrcopy.h"

#include <dlfcn.h>

#include <utility>

#include "absl/memory/memory.h"
#include "core/status.h"

namespace weft::fabric {
namespace {

constexpr const char* kLibrary = "libgdrapi.so.2";
constexpr uintptr_t kGpuPageSize = uintptr_t{64} << 10;
constexpr uint32_t kForcePcie = 1;

template <typename Function>
void Find(void* library, const char* name, Function& function, absl::Status& missing) {
  function = reinterpret_cast<Function>(dlsym(library, name));
  if (function == nullptr)
    missing.Update(absl::NotFoundError(absl::StrCat(kLibrary, " lacks ", name)));
}

// GDRCopy functions return an errno.
absl::Status GdrError(const char* call, int code) {
  return absl::InternalError(absl::ErrnoToStatus(code, call).message());
}

}  // namespace

struct GdrCopy::Api {
  struct Pin {
    unsigned long number;
  };

  void* (*open)();
  int (*close)(void* driver);
  int (*pin)(void* driver, unsigned long address, size_t size, uint64_t token, uint32_t space,
             Pin*);
  // Available from GDRCopy 2.5. Looked up only for MappingType::kPcie.
  int (*pin_with_flags)(void* driver, unsigned long address, size_t size, uint32_t flags, Pin*);
  int (*unpin)(void* driver, Pin);
  int (*map)(void* driver, Pin, void** cpu_address, size_t size);
  int (*unmap)(void* driver, Pin, void* cpu_address, size_t size);
  int (*write)(Pin, void* mapped, const void* source, size_t size);
  int (*read)(Pin, void* destination, const void* mapped, size_t size);
};

absl::StatusOr<std::unique_ptr<GdrCopy>> GdrCopy::Open(MappingType mapping_type) {
  void* library = dlopen(kLibrary, RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return absl::NotFoundError(absl::StrCat(kLibrary, " cannot be loaded"));
  auto api = std::make_unique<Api>();
  absl::Status missing;
  Find(library, "gdr_open", api->open, missing);
  Find(library, "gdr_close", api->close, missing);
  Find(library, "gdr_pin_buffer", api->pin, missing);
  if (mapping_type == MappingType::kPcie)
    Find(library, "gdr_pin_buffer_v2", api->pin_with_flags, missing);
  Find(library, "gdr_unpin_buffer", api->unpin, missing);
  Find(library, "gdr_map", api->map, missing);
  Find(library, "gdr_unmap", api->unmap, missing);
  Find(library, "gdr_copy_to_mapping", api->write, missing);
  Find(library, "gdr_copy_from_mapping", api->read, missing);
  WEFT_RETURN_IF_ERROR(missing);
  void* driver = api->open();
  if (driver == nullptr) {
    return absl::NotFoundError("/dev/gdrdrv cannot be opened; is the gdrdrv module loaded?");
  }
  return absl::WrapUnique(new GdrCopy(std::move(api), driver, mapping_type));
}

GdrCopy::GdrCopy(std::unique_ptr<const Api> api, void* driver, MappingType mapping_type)
    : api_(std::move(api)), driver_(driver), mapping_type_(mapping_type) {}

GdrCopy::~GdrCopy() { api_->close(driver_); }

absl::StatusOr<std::unique_ptr<GdrCopy::Mapping>> GdrCopy::Map(std::span<std::byte> gpu_memory) {
  const auto first = reinterpret_cast<uintptr_t>(gpu_memory.data());
  const uintptr_t start = first / kGpuPageSize * kGpuPageSize;
  const size_t size =
      (first + gpu_memory.size() + kGpuPageSize - 1) / kGpuPageSize * kGpuPageSize - start;
  // Declared before the guard, because ~Mapping takes the same lock.
  std::unique_ptr<Mapping> mapping;
  LockGuard guard(pin_mutex_);
  Api::Pin pin{};
  if (mapping_type_ == MappingType::kPcie) {
    const int code = api_->pin_with_flags(driver_, start, size, kForcePcie, &pin);
    if (code != 0) return GdrError("gdr_pin_buffer_v2", code);
  } else if (const int code = api_->pin(driver_, start, size, 0, 0, &pin); code != 0) {
    return GdrError("gdr_pin_buffer", code);
  }
  mapping = absl::WrapUnique(new Mapping(*this, pin.number, start, size));
  void* cpu_address = nullptr;
  if (const int code = api_->map(driver_, pin, &cpu_address, size); code != 0) {
    return GdrError("gdr_map", code);
  }
  mapping->cpu_address_ = cpu_address;
  return mapping;
}

GdrCopy::Mapping::~Mapping() {
  LockGuard guard(owner_.pin_mutex_);
  if (cpu_address_ != nullptr) owner_.api_->unmap(owner_.driver_, {pin_}, cpu_address_, size_);
  owner_.api_->unpin(owner_.driver_, {pin_});
}

// The read also flushes earlier NIC writes that reached this GPU by the same path.
uint64_t GdrCopy::Mapping::Update(const std::byte* word, size_t width,
                                  absl::FunctionRef<uint64_t(uint64_t)> change) const {
  std::byte* mapped_word =
      static_cast<std::byte*>(cpu_address_) + (reinterpret_cast<uintptr_t>(word) - start_);
  LockGuard guard(owner_.update_mutex_);
  uint64_t old = 0;
  owner_.api_->read({pin_}, &old, mapped_word, width);
  if (const uint64_t updated = change(old); updated != old) {
    owner_.api_->write({pin_}, mapped_word, &updated, width);
  }
  return old;
}

}  // namespace weft::fabric
