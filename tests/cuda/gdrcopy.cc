// The subset of the GDRCopy API that Weft calls. Misuse aborts the process.

#include <atomic>
#include <bit>
#include <cerrno>
#include <cstring>
#include <memory>

#include "core/check.h"
#include "tests/cuda/control.h"

namespace {

using weft::Check;

struct Driver {
  std::atomic<int> pins = 0;
};

struct Buffer {
  std::byte* start;
  size_t size;
  std::byte* mapping = nullptr;
};

// gdr_mh_t, which is passed by value as one word.
struct PinHandle {
  Buffer* buffer;
};

weft::cuda::Control& Gpus() {
  static weft::cuda::Control* const kGpus = weft::cuda::DriverIfLoaded();
  return *kGpus;
}

// Accesses one word atomically, as on the PCI bus, and in order with earlier writes.
template <typename Access>
int AccessWord(PinHandle pin, const void* mapped_address, size_t size, Access access) {
  Check(pin.buffer->mapping != nullptr, "what is copied has been mapped");
  const auto offset =
      static_cast<size_t>(static_cast<const std::byte*>(mapped_address) - pin.buffer->mapping);
  Check(offset < pin.buffer->size && Gpus().GpuOf({pin.buffer->start + offset, size}).has_value(),
        "a copy stays within live GPU memory that has been pinned");
  Check((size == 4 || size == 8) && offset % size == 0, "a copy is of one aligned word");
  std::byte* word = pin.buffer->mapping + offset;
  size == 4 ? access(*reinterpret_cast<uint32_t*>(word))
            : access(*reinterpret_cast<uint64_t*>(word));
  return 0;
}

int PinBuffer(const char* call, Driver* driver, unsigned long address, size_t size,
              PinHandle* pin) {
  Gpus().RecordCall(call);
  auto* start = std::bit_cast<std::byte*>(address);
  if (Gpus().ShouldFail(call) || address % weft::cuda::kGpuPage != 0 || !Gpus().GpuOf({start, 1})) {
    return EINVAL;
  }
  ++driver->pins;
  pin->buffer = std::make_unique<Buffer>(start, size).release();
  return 0;
}

}  // namespace

// The caller declares these C functions with other type names, which UBSan would report.
#ifdef __clang__
#pragma clang attribute push([[clang::no_sanitize("function")]], apply_to = function)
#endif
#pragma GCC visibility push(default)
extern "C" {

Driver* gdr_open() {
  Gpus().RecordCall("gdr_open");
  return Gpus().ShouldFail("gdr_open") ? nullptr : std::make_unique<Driver>().release();
}

int gdr_close(Driver* driver) {
  Check(std::unique_ptr<Driver>(driver)->pins == 0, "all is unpinned before the driver closes");
  return 0;
}

int gdr_pin_buffer(Driver* driver, unsigned long address, size_t size, uint64_t, uint32_t,
                   PinHandle* pin) {
  return PinBuffer("gdr_pin_buffer", driver, address, size, pin);
}

int gdr_pin_buffer_v2(Driver* driver, unsigned long address, size_t size, uint32_t flags,
                      PinHandle* pin) {
  Check(flags == 1, "this call serves to force the mapping over PCIe");
  return PinBuffer("gdr_pin_buffer_v2", driver, address, size, pin);
}

int gdr_unpin_buffer(Driver* driver, PinHandle pin) {
  Check(std::unique_ptr<Buffer>(pin.buffer)->mapping == nullptr, "what is unpinned is not mapped");
  --driver->pins;
  return 0;
}

int gdr_map(Driver*, PinHandle pin, void** mapping, size_t size) {
  if (Gpus().ShouldFail("gdr_map") || size > pin.buffer->size) return EINVAL;
  *mapping = pin.buffer->mapping = Gpus().HostViewOf({pin.buffer->start, 1}).data();
  return 0;
}

int gdr_unmap(Driver*, PinHandle pin, void* mapping, size_t) {
  Check(mapping == pin.buffer->mapping, "what is unmapped has been mapped");
  pin.buffer->mapping = nullptr;
  return 0;
}

int gdr_copy_to_mapping(PinHandle pin, void* mapped_address, const void* source, size_t size) {
  return AccessWord(pin, mapped_address, size, [source]<typename Word>(Word& word) {
    Word value = 0;
    std::memcpy(&value, source, sizeof(value));
    std::atomic_ref(word).store(value);
  });
}

int gdr_copy_from_mapping(PinHandle pin, void* destination, const void* mapped_address,
                          size_t size) {
  return AccessWord(pin, mapped_address, size, [destination]<typename Word>(Word& word) {
    const Word value = std::atomic_ref(word).load();
    std::memcpy(destination, &value, sizeof(value));
  });
}
}
#pragma GCC visibility pop
#ifdef __clang__
#pragma clang attribute pop
#endif
