#pragma once

namespace weft::fabric {

// Whether this process is a forked child that inherited an open verbs device from its parent's
// discovery. librdmacm would reuse the device, but the kernel rejects a child's commands on it.
bool HasInheritedVerbsDevice();

}  // namespace weft::fabric
