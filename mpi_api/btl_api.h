#pragma once

// Open MPI's byte-transfer layer (BTL) interface. Include this before any other Open MPI header.

// clang-format off
#include "opal_config.h"
// This header lacks its own extern "C".
extern "C" {
#include "opal/util/proc.h"
}
#include "opal/mca/btl/btl.h"
// clang-format on

#if !defined(BTL_VERSION) || BTL_VERSION != 310
#error \
    "Weft's Open MPI component needs BTL API 3.1, as Open MPI 4.1 has, and these headers have another version. Point OPEN_MPI_ROOT at a 4.1 installation, or set it to 'none' to build without the component."
#endif
