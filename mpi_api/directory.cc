#include "mpi_api/directory.h"

#include <cstdlib>
#include <cstring>
#include <utility>

#include "opal/class/opal_bitmap.h"
#include "opal/mca/pmix/pmix.h"
#include "opal/util/error.h"

namespace weft::mpi {
namespace {

using onesided::Card;
using onesided::Peer;

// The key has no version, since the worker address carries its own.
constexpr char kKeyOfCards[] = "btl.weft.card";

absl::StatusOr<Card> FetchCard(const opal_process_name_t& name) {
  int code = OPAL_SUCCESS;
  uint8_t* bytes = nullptr;
  int32_t size = 0;
  OPAL_MODEX_RECV_STRING(code, kKeyOfCards, &name, &bytes, &size);
  const std::unique_ptr<uint8_t, void (*)(void*)> owner(bytes, std::free);
  if (code != OPAL_SUCCESS) return absl::NotFoundError("Weft has not started there");
  Card card;
  if (std::cmp_not_equal(size, card.size())) {
    return absl::InvalidArgumentError("it runs another version of Weft");
  }
  std::memcpy(card.data(), bytes, card.size());
  return card;
}

}  // namespace

absl::Status Directory::PublishCard() const {
  const Card& card = carrier_.transport().card();
  int code = OPAL_SUCCESS;
  OPAL_MODEX_SEND_STRING(code, OPAL_PMIX_GLOBAL, const_cast<char*>(kKeyOfCards), card.data(),
                         static_cast<int32_t>(card.size()));
  if (code == OPAL_SUCCESS) return absl::OkStatus();
  return absl::InternalError(
      absl::StrCat("Open MPI has not taken this rank's address: ", opal_strerror(code)));
}

int Directory::Add(size_t count, opal_proc_t** processes, Endpoint** endpoints,
                   opal_bitmap_t* reachable) {
  for (size_t i = 0; i < count; ++i) {
    const uint32_t rank = processes[i]->proc_name.vpid;
    const absl::StatusOr<Peer*> peer = Admit(*processes[i]);
    endpoints[i] = peer.ok() ? AsEndpoint(**peer) : nullptr;
    if (!peer.ok()) {
      // Warn once per cause, since thousands of ranks may have the same fault.
      if (!carrier_.log().IsFirst(peer.status().message())) continue;
      carrier_.log().Alert(absl::StrCat("rank ", OPAL_PROC_MY_NAME.vpid, " cannot reach rank ",
                                        rank, ": ", peer.status().message()));
      continue;
    }
    if (reachable != nullptr) opal_bitmap_set_bit(reachable, static_cast<int>(i));
    Guard guard(mutex_);
    ranks_[*peer] = rank;
  }
  return OPAL_SUCCESS;
}

int Directory::Remove(size_t count, opal_proc_t**, Endpoint** endpoints) {
  for (Endpoint* endpoint : std::span(endpoints, count)) {
    if (endpoint == nullptr) continue;
    Guard guard(mutex_);
    if (ranks_.erase(&AsPeer(endpoint)) != 0) carrier_.transport().RemovePeer(&AsPeer(endpoint));
  }
  return OPAL_SUCCESS;
}

std::string Directory::NameOf(const Peer& peer) {
  Guard guard(mutex_);
  const auto found = ranks_.find(&peer);
  return found != ranks_.end() ? absl::StrCat("rank ", found->second) : "a former peer";
}

absl::StatusOr<Peer*> Directory::Admit(const opal_proc_t& process) const {
  WEFT_ASSIGN_OR_RETURN(const Card card, FetchCard(process.proc_name));
  WEFT_ASSIGN_OR_RETURN(const auto peers, carrier_.transport().AddPeers({&card, 1}));
  return peers.front();
}

}  // namespace weft::mpi
