#pragma once

#include <string>

#include "core/freelist.h"
#include "mpi_api/proc_table.h"

namespace weft::mpi {

// The BTL's active-message functions, with Open MPI's arguments and results. Thread-safe.
class BtlSend : NonMovable {
 public:
  // Open MPI holds a descriptor from Allocate or Prepare until it frees or sends it.
  struct Descriptor : mca_btl_base_descriptor_t {
    Descriptor(onesided::Fragment source, uint32_t flags);

    onesided::Fragment fragment;
    // The fragment's own buffer, and the user data that it refers to in place.
    std::array<mca_btl_base_segment_t, 2> segments{};
    // The raw freelist handle, for Free.
    void* handle = nullptr;
  };

  BtlSend(BtlModule& btl, ProcTable& procs, Freelist<Descriptor> descriptors)
      : btl_(btl), procs_(procs), descriptors_(std::move(descriptors)) {}

  // Routes the messages of every tag to the callback that Open MPI has registered for that tag.
  absl::Status RegisterHandlers();

  mca_btl_base_descriptor_t* Allocate(Endpoint* endpoint, uint8_t order, size_t size,
                                      uint32_t flags);
  mca_btl_base_descriptor_t* Prepare(Endpoint* endpoint, opal_convertor_t* convertor, uint8_t order,
                                     size_t header_room, size_t* size, uint32_t flags);
  int Free(mca_btl_base_descriptor_t* descriptor);
  int Send(Endpoint* endpoint, mca_btl_base_descriptor_t* descriptor, mca_btl_base_tag_t tag);
  int SendImmediate(Endpoint* endpoint, opal_convertor_t* convertor, void* header,
                    size_t header_size, size_t payload_size, uint8_t order, uint32_t flags,
                    mca_btl_base_tag_t tag, mca_btl_base_descriptor_t** fallback);

  std::string DescribeTraffic() const { return sent_.Describe("messages"); }

 private:
  static void OnMessage(void* context, onesided::Peer* from, onesided::Tag tag,
                        std::span<std::byte> message);
  static void OnSent(const onesided::Callback::Args& result);

  // Aborts the job if `fragment` is empty, which means that allocating `size` bytes has failed.
  Descriptor* MakeDescriptor(onesided::Fragment fragment, size_t size, uint32_t flags);
  [[noreturn]] void Fail(const onesided::Peer& peer, const absl::Status& cause);

  BtlModule& btl_;
  ProcTable& procs_;
  Freelist<Descriptor> descriptors_;
  TrafficCounter sent_;
};

}  // namespace weft::mpi
