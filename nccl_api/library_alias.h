#pragma once

#include "absl/status/status.h"

namespace weft::nccl {

// NCCL 2.28 and 2.29 forget NCCL_NET_PLUGIN when they unload the plugin after a process's last
// communicator. For the next one they open libnccl-net.so, and so find no plugin, or another.
bool ForgetsPluginName(int nccl_version);

// Makes every later dlopen of libnccl-net.so in this process resolve to this plugin. Only the first
// call does anything. Thread-safe.
absl::Status AliasAsDefaultPlugin();

}  // namespace weft::nccl
