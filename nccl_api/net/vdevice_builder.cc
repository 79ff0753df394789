#include "nccl_api/net/vdevice_builder.h"

#include <utility>

namespace weft::nccl {

absl::StatusOr<int> VDeviceBuilder::MakeVDevice(int version, Runtime& runtime,
                                                std::span<const int> devs) {
  LockGuard guard(mutex_);
  DeviceTable& devices = runtime.devices();
  if (devs.size() == 1) {
    return version <= 10 ? MakeSingle(devices, devs.front()) : devices.Fuse(devs);
  }
  absl::StatusOr<int> fused = MakeFused(runtime, devs);
  if (fused.ok()) return fused;
  // NCCL 2.24 and 2.25 cannot handle an error here: they fail, or lose the member devices.
  if (version == 9) {
    WEFT_ASSIGN_OR_RETURN(const int first, MakeSingle(devices, devs.front()));
    for (const int dev : devs.subspan(1)) {
      WEFT_RETURN_IF_ERROR(MakeSingle(devices, dev).status());
    }
    if (!absl::IsCancelled(fused.status())) runtime.log().Warn(fused.status().message());
    return first;
  }
  // After an error NCCL 2.26 asks for each member device singly, but skips device 0.
  if (version == 10 && devs.front() == 0) WEFT_RETURN_IF_ERROR(MakeSingle(devices, 0).status());
  return fused;
}

absl::StatusOr<int> VDeviceBuilder::MakeFused(Runtime& runtime, std::span<const int> devs) {
  if (runtime.protocol().max_rails == 1) {
    runtime.log().Info("devices are not fused, as sendrecv uses one rail");
    return absl::CancelledError();
  }
  WEFT_ASSIGN_OR_RETURN(const int fused, runtime.devices().Fuse(devs));
  for (const int dev : std::exchange(deferred_singles_, {})) {
    WEFT_RETURN_IF_ERROR(MakeSingle(runtime.devices(), dev).status());
  }
  return fused;
}

absl::StatusOr<int> VDeviceBuilder::MakeSingle(DeviceTable& devices, int dev) {
  if (!devices.virtual_devices().empty()) return devices.Fuse({&dev, 1});
  WEFT_RETURN_IF_ERROR(devices.At(dev).status());
  deferred_singles_.push_back(dev);
  return dev;
}

}  // namespace weft::nccl
