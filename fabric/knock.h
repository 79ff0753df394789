#pragma once

#include "core/file_descriptor.h"
#include "fabric/objects.h"

namespace weft::fabric {

// Asks a host whether anything listens at a tcp endpoint's address. The provider will not tell: it
// answers "busy" alike for a process that has died and for a host that it cannot reach.
class Knock {
 public:
  // Never blocks.
  explicit Knock(const Address& address);

  // Whether the host has said no by now.
  bool Refused();

 private:
  FileDescriptor socket_;
  int error_ = 0;
};

}  // namespace weft::fabric
