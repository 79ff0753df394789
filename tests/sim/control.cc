#include "tests/sim/control.h"

#include <dlfcn.h>

#include "core/check.h"

namespace weft::sim {

Control& Simulator() {
  static Control* const kControl = [] {
    void* provider = dlopen("tests/sim/libsim-fi.so", RTLD_NOW | RTLD_LOCAL);
    Check(provider != nullptr, "the simulated provider is among the test's data");
    return reinterpret_cast<Control* (*)()>(dlsym(provider, "weft_sim_control"))();
  }();
  return *kControl;
}

}  // namespace weft::sim
