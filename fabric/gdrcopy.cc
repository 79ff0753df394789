#include "fabric/gdrcopy.h"

#include <dlfcn.h>

#include <utility>

#include "absl/memory/memory.h"
#include "core/status.h"

namespace weft::fabric {
namespace {

constexpr const char* kLibrary = "libgdrapi.so.2";
constexpr uintptr_t kGpuPage = uintptr_t{64} << 10;
constexpr uint32_t kForcePcie = 1;

template <typename Function>
void Find(void* library, const char* name, Function& function, absl::Status& missing) {
  function = reinterpret_cast<Function>(dlsym(library, name));
  if (function == nullptr)
    missing.Update(absl::NotFoundError(absl::StrCat(kLibrary, " lacks ", name)));
}

// GDRCopy functions return an errno.
absl::Status Failure(const char* call, int code) {
  return absl::InternalError(absl::ErrnoToStatus(code, call).message());
}

}  // namespace

struct GdrCopy::Calls {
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
  int (*map)(void* driver, Pin, void** window, size_t size);
  int (*unmap)(void* driver, Pin, void* window, size_t size);
  int (*write)(Pin, void* in_window, const void* source, size_t size);
  int (*read)(Pin, void* destination, const void* in_window, size_t size);
};

absl::StatusOr<std::unique_ptr<GdrCopy>> GdrCopy::Open(Path path) {
  void* library = dlopen(kLibrary, RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return absl::NotFoundError(absl::StrCat(kLibrary, " cannot be loaded"));
  auto calls = std::make_unique<Calls>();
  absl::Status missing;
  Find(library, "gdr_open", calls->open, missing);
  Find(library, "gdr_close", calls->close, missing);
  Find(library, "gdr_pin_buffer", calls->pin, missing);
  if (path == Path::kPcie) Find(library, "gdr_pin_buffer_v2", calls->pin_with_flags, missing);
  Find(library, "gdr_unpin_buffer", calls->unpin, missing);
  Find(library, "gdr_map", calls->map, missing);
  Find(library, "gdr_unmap", calls->unmap, missing);
  Find(library, "gdr_copy_to_mapping", calls->write, missing);
  Find(library, "gdr_copy_from_mapping", calls->read, missing);
  WEFT_RETURN_IF_ERROR(missing);
  void* driver = calls->open();
  if (driver == nullptr) {
    return absl::NotFoundError("/dev/gdrdrv cannot be opened; is the gdrdrv module loaded?");
  }
  return absl::WrapUnique(new GdrCopy(std::move(calls), driver, path));
}

GdrCopy::GdrCopy(std::unique_ptr<const Calls> calls, void* driver, Path path)
    : calls_(std::move(calls)), driver_(driver), path_(path) {}

GdrCopy::~GdrCopy() { calls_->close(driver_); }

absl::StatusOr<std::unique_ptr<GdrCopy::Mapping>> GdrCopy::Map(std::span<std::byte> on_gpu) {
  const auto first = reinterpret_cast<uintptr_t>(on_gpu.data());
  const uintptr_t start = first / kGpuPage * kGpuPage;
  const size_t size = (first + on_gpu.size() + kGpuPage - 1) / kGpuPage * kGpuPage - start;
  // Declared before the guard, because ~Mapping takes the same lock.
  std::unique_ptr<Mapping> mapping;
  Guard guard(pin_mutex_);
  Calls::Pin pin{};
  if (path_ == Path::kPcie) {
    const int code = calls_->pin_with_flags(driver_, start, size, kForcePcie, &pin);
    if (code != 0) return Failure("gdr_pin_buffer_v2", code);
  } else if (const int code = calls_->pin(driver_, start, size, 0, 0, &pin); code != 0) {
    return Failure("gdr_pin_buffer", code);
  }
  mapping = absl::WrapUnique(new Mapping(*this, pin.number, start, size));
  void* window = nullptr;
  if (const int code = calls_->map(driver_, pin, &window, size); code != 0) {
    return Failure("gdr_map", code);
  }
  mapping->window_ = window;
  return mapping;
}

GdrCopy::Mapping::~Mapping() {
  Guard guard(owner_.pin_mutex_);
  if (window_ != nullptr) owner_.calls_->unmap(owner_.driver_, {pin_}, window_, size_);
  owner_.calls_->unpin(owner_.driver_, {pin_});
}

// The read also flushes earlier NIC writes that reached this GPU by the same path.
uint64_t GdrCopy::Mapping::Update(const std::byte* word, size_t width,
                                  absl::FunctionRef<uint64_t(uint64_t)> change) const {
  std::byte* place =
      static_cast<std::byte*>(window_) + (reinterpret_cast<uintptr_t>(word) - start_);
  Guard guard(owner_.update_mutex_);
  uint64_t old = 0;
  owner_.calls_->read({pin_}, &old, place, width);
  if (const uint64_t fresh = change(old); fresh != old) {
    owner_.calls_->write({pin_}, place, &fresh, width);
  }
  return old;
}

}  // namespace weft::fabric
