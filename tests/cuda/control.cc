#include "tests/cuda/control.h"

#include <dlfcn.h>

#include "core/check.h"

namespace weft::cuda {

Control& Driver() {
  static Control* const kControl = [] {
    Check(dlopen("tests/cuda/libcuda.so.1", RTLD_NOW | RTLD_LOCAL) != nullptr,
          "the fake CUDA driver is among the test's data");
    Control* control = DriverIfLoaded();
    Check(control != nullptr, "no real CUDA driver has been loaded first");
    return control;
  }();
  return *kControl;
}

void LoadGdrCopy() {
  Driver();
  Check(dlopen("tests/cuda/libgdrapi.so.2", RTLD_NOW | RTLD_LOCAL) != nullptr,
        "the fake GDRCopy library is among the test's data");
}

Control* DriverIfLoaded() {
  void* driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  void* entry = driver != nullptr ? dlsym(driver, "weft_cuda_control") : nullptr;
  return entry != nullptr ? reinterpret_cast<Control* (*)()>(entry)() : nullptr;
}

}  // namespace weft::cuda
