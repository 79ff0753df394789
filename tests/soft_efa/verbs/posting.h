#pragma once

#include "tests/soft_efa/verbs/context.h"

// Turns work requests into the WQEs of a queue pair.

namespace weft::soft_efa::verbs {

// Sets the function pointers behind the ibv_wr_* calls.
void SetPostOps(ibv_qp_ex& qp);

// These implement ibv_post_send, which libfabric 1.17 uses, and ibv_post_recv.
int PostSends(ibv_qp* handle, ibv_send_wr* request, ibv_send_wr** bad_wr);
int PostReceives(ibv_qp* handle, ibv_recv_wr* request, ibv_recv_wr** bad_wr);

}  // namespace weft::soft_efa::verbs
