#!/usr/bin/env bash
# Usage: link_aliases.sh FOLDER
# Gives the plugin in FOLDER the names that job scripts for aws-ofi-nccl make NCCL look for.
set -euo pipefail

readonly PLUGIN=libnccl-net-weft.so
cd -- "$1"
for name in libnccl-net.so libnccl-net-ofi.so libnccl-net-aws-ofi.so; do
  [[ $(readlink "$name") != "$PLUGIN" ]] || continue
  if [[ -e $name || -L $name ]]; then
    # Within the folder, ldconfig would point the name back at it.
    mkdir -p replaced-by-weft
    mv --backup=numbered --verbose "$name" replaced-by-weft/
  fi
  ln --symbolic "$PLUGIN" "$name"
done
