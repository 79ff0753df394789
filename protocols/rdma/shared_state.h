#pragma once

#include <memory>
#include <utility>

#include "protocols/rdma/recv_id_table.h"
#include "protocols/rdma/requests.h"
#include "protocols/rdma/rndv_writer.h"

namespace weft::rdma {

class PeerState;

// State shared by all comms of one worker.
struct SharedState : NonMovable {
  static absl::StatusOr<std::unique_ptr<SharedState>> Create(const WorkerResources& resources);

  struct Freelists {
    Freelist<SendRequest> send_requests;
    Freelist<RecvRequest> recv_requests;
    Freelist<PostedRecv> posted_recvs;
    Freelist<UnexpectedMsg> unexpected_msgs;
    Freelist<rma::Stripe> stripes;
  };
  SharedState(const WorkerResources& worker_resources, control::Features local_features,
              ConnParams local_params, Freelists freelists);

  const WorkerResources& resources;
  const control::Features features;
  const ConnParams conn_params;

  LocalFreelist<SendRequest> send_requests;
  LocalFreelist<RecvRequest> recv_requests;
  LocalFreelist<PostedRecv> posted_recvs;
  LocalFreelist<UnexpectedMsg> unexpected_msgs;
  rma::Engine::Shared rndv;
  RecvIdTable<PostedRecv> recv_ids;

  // User buffers that are waiting for a peer or are posted to the provider.
  UseCount inflight_buffers;
  DeferredQueue<Comm*> deferred_comms{resources.engine.deferred_count()};
  DeferredQueue<std::shared_ptr<PeerState>> deferred_peers{resources.engine.deferred_count()};
};

}  // namespace weft::rdma
