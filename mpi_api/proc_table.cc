#include "mpi_api/proc_table.h"

#include <cstdlib>
#include <cstring>
#include <utility>

#include "opal/class/opal_bitmap.h"
#include "opal/mca/pmix/pmix.h"
#include "opal/util/error.h"

namespace weft::mpi {
namespace {

using onesided::Peer;
using onesided::WorkerAddress;

// The key has no version, since the worker address carries its own.
constexpr char kModexKey[] = "btl.weft.card";

absl::StatusOr<WorkerAddress> FetchAddress(const opal_process_name_t& name) {
  int code = OPAL_SUCCESS;
  uint8_t* bytes = nullptr;
  int32_t size = 0;
  OPAL_MODEX_RECV_STRING(code, kModexKey, &name, &bytes, &size);
  const std::unique_ptr<uint8_t, void (*)(void*)> owner(bytes, std::free);
  if (code != OPAL_SUCCESS) return absl::NotFoundError("Weft has not started there");
  WorkerAddress address;
  if (std::cmp_not_equal(size, address.size())) {
    return absl::InvalidArgumentError("it runs another version of Weft");
  }
  std::memcpy(address.data(), bytes, address.size());
  return address;
}

}  // namespace

absl::Status ProcTable::PublishAddress() const {
  const WorkerAddress& address = btl_.transport().worker_address();
  int code = OPAL_SUCCESS;
  OPAL_MODEX_SEND_STRING(code, OPAL_PMIX_GLOBAL, const_cast<char*>(kModexKey), address.data(),
                         static_cast<int32_t>(address.size()));
  if (code == OPAL_SUCCESS) return absl::OkStatus();
  return absl::InternalError(
      absl::StrCat("Open MPI has not taken this rank's address: ", opal_strerror(code)));
}

int ProcTable::AddProcs(size_t count, opal_proc_t** processes, Endpoint** endpoints,
                        opal_bitmap_t* reachable) {
  for (size_t i = 0; i < count; ++i) {
    const uint32_t rank = processes[i]->proc_name.vpid;
    const absl::StatusOr<Peer*> peer = AddPeer(*processes[i]);
    endpoints[i] = peer.ok() ? AsEndpoint(**peer) : nullptr;
    if (!peer.ok()) {
      // Warn once per cause, since thousands of ranks may have the same fault.
      if (!btl_.log().IsFirstOccurrence(peer.status().message())) continue;
      btl_.log().WarnToStderr(absl::StrCat("rank ", OPAL_PROC_MY_NAME.vpid, " cannot reach rank ",
                                           rank, ": ", peer.status().message()));
      continue;
    }
    if (reachable != nullptr) opal_bitmap_set_bit(reachable, static_cast<int>(i));
    LockGuard guard(mutex_);
    ranks_[*peer] = rank;
  }
  return OPAL_SUCCESS;
}

int ProcTable::DelProcs(size_t count, opal_proc_t**, Endpoint** endpoints) {
  for (Endpoint* endpoint : std::span(endpoints, count)) {
    if (endpoint == nullptr) continue;
    LockGuard guard(mutex_);
    if (ranks_.erase(&AsPeer(endpoint)) != 0) btl_.transport().RemovePeer(&AsPeer(endpoint));
  }
  return OPAL_SUCCESS;
}

std::string ProcTable::NameOf(const Peer& peer) {
  LockGuard guard(mutex_);
  const auto found = ranks_.find(&peer);
  return found != ranks_.end() ? absl::StrCat("rank ", found->second) : "a former peer";
}

absl::StatusOr<Peer*> ProcTable::AddPeer(const opal_proc_t& process) const {
  WEFT_ASSIGN_OR_RETURN(const WorkerAddress address, FetchAddress(process.proc_name));
  WEFT_ASSIGN_OR_RETURN(const auto peers, btl_.transport().AddPeers({&address, 1}));
  return peers.front();
}

}  // namespace weft::mpi
