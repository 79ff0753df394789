#pragma once

#include <rdma/fabric.h>

#include <cstddef>

#include "absl/status/status.h"

namespace weft::fabric {

struct OperationError {
  // Positive, such as FI_ECANCELED or FI_ETRUNC.
  int code;
  absl::Status status;
};

// The base of whatever is posted to an endpoint. From a successful post until its handler runs or
// the endpoint is shut, the provider owns the operation and its buffer: neither may move or die.
struct Operation {
  // `error` is null on success. `length` is defined only for a receive that succeeded. A handler
  // may post, but must not poll.
  using Handler = void (*)(Operation&, size_t length, const OperationError* error);

  // Leaves the scratch space as it is: the provider initialises what it uses.
  explicit Operation(Handler on_completion) : handler(on_completion) {}

  // First, so that the operation's address is the context that the provider wants.
  fi_context2 scratch;
  Handler handler;
};

static_assert(offsetof(Operation, scratch) == 0);

}  // namespace weft::fabric
