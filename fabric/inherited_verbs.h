#pragma once

namespace weft::fabric {

// Whether this process was forked from one that had looked for verbs NICs, and holds that one's
// device. librdmacm would use it again, and the kernel takes no work on it from a child.
bool HasInheritedVerbsDevice();

}  // namespace weft::fabric
