// Weft as NCCL 2.24 and 2.25 see it, for a later release to load: conda-forge has neither.

#include "tests/nccl/weft_table.h"

extern "C" [[gnu::visibility("default")]] const weft::nccl::Table<9> ncclNetPlugin_v9 =
    weft::nccl_rig::WeftTable<9>();
