// Exports only ABI v9, so that a later NCCL uses Weft as 2.24 and 2.25 do. conda-forge has neither.

#include "tests/nccl/weft_vtable.h"

extern "C" [[gnu::visibility("default")]] const weft::nccl::NetVtable<9> ncclNetPlugin_v9 =
    weft::nccl_rig::WeftVtable<9>();
