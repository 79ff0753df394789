// Exports only ABI v9, so that a later NCCL uses Weft as 2.24 and 2.25 do. conda-forge has neither.

#include "tests/nccl/weft_table.h"

extern "C" [[gnu::visibility("default")]] const weft::nccl::Table<9> ncclNetPlugin_v9 =
    weft::nccl_rig::WeftTable<9>();
