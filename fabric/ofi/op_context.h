#pragma once

#include <rdma/fabric.h>

#include <cstddef>

#include "absl/status/status.h"

namespace weft::fabric {

struct OpError {
  // Positive, such as FI_ECANCELED or FI_ETRUNC.
  int code;
  absl::Status status;
};

// The base of every posted operation. From a successful post until the handler runs or the endpoint
// closes, the provider owns the context and its buffer: neither may be moved or freed.
struct OpContext {
  // `error` is null on success. `length` is defined only for a receive that succeeded. A handler
  // may post, but must not poll.
  using Handler = void (*)(OpContext&, size_t length, const OpError* error);

  // Leaves `scratch` uninitialised: the provider initialises what it uses.
  explicit OpContext(Handler on_completion) : handler(on_completion) {}

  // Must be first, so that this object's address is the context passed to libfabric.
  fi_context2 scratch;
  Handler handler;
};

static_assert(offsetof(OpContext, scratch) == 0);

}  // namespace weft::fabric
