#include "mpi_api/btl_send.h"

#include <algorithm>
#include <utility>

#include "opal/datatype/opal_convertor.h"

namespace weft::mpi {
namespace {

using onesided::Fragment;
using onesided::Outcome;

// What btl_send returns if the send is already complete, and will have no callback.
constexpr int kCompletedInline = 1;

static_assert(onesided::kTagCount == MCA_BTL_TAG_MAX);

mca_btl_base_segment_t SegmentOf(std::span<const std::byte> bytes) {
  return {.seg_addr = {.pval = const_cast<std::byte*>(bytes.data())}, .seg_len = bytes.size()};
}

// Returns the convertor's next `size` bytes in place, or nullopt if they have to be packed.
std::optional<std::span<const std::byte>> ContiguousBytes(const opal_convertor_t* convertor,
                                                          size_t size) {
  // ob1 does not set the convertor up for an empty message.
  if (size == 0) return std::span<const std::byte>();
  if (opal_convertor_need_buffers(convertor) != 0) return std::nullopt;
  void* first = nullptr;
  opal_convertor_get_current_pointer(convertor, &first);
  return std::span(static_cast<const std::byte*>(first), size);
}

// Packs data into the fragment after its header, and trims it to the last whole element.
bool Pack(opal_convertor_t* convertor, size_t header_room, Fragment& fragment) {
  const std::span<std::byte> room = fragment.bytes().subspan(header_room);
  iovec vector{room.data(), room.size()};
  uint32_t vectors = 1;
  size_t packed = room.size();
  return opal_convertor_pack(convertor, &vector, &vectors, &packed) >= 0 &&
         fragment.Resize(header_room + packed);
}

}  // namespace

BtlSend::Descriptor::Descriptor(Fragment source, uint32_t flags)
    : mca_btl_base_descriptor_t{},
      fragment(std::move(source)),
      segments{SegmentOf(fragment.bytes()), SegmentOf(fragment.borrowed())} {
  des_segments = segments.data();
  des_segment_count = fragment.borrowed().empty() ? 1 : 2;
  des_flags = flags;
  order = MCA_BTL_NO_ORDER;
}

absl::Status BtlSend::RegisterHandlers() {
  for (onesided::Tag tag = 0; tag < onesided::kTagCount; ++tag) {
    WEFT_RETURN_IF_ERROR(btl_.transport().SetHandler(tag, {OnMessage, &btl_}));
  }
  return absl::OkStatus();
}

mca_btl_base_descriptor_t* BtlSend::Allocate(Endpoint*, uint8_t, size_t size, uint32_t flags) {
  return MakeDescriptor(btl_.transport().Allocate(size), size, flags);
}

mca_btl_base_descriptor_t* BtlSend::Prepare(Endpoint*, opal_convertor_t* convertor, uint8_t,
                                            size_t header_room, size_t* size, uint32_t flags) {
  onesided::Transport& transport = btl_.transport();
  const size_t total = std::max(header_room, std::min(header_room + *size, onesided::kMaxAmSize));
  const auto data = ContiguousBytes(convertor, *size);
  Fragment fragment = data ? transport.Prepare(header_room, *data) : transport.Allocate(total);
  if (fragment && !data && !Pack(convertor, header_room, fragment)) {
    btl_.AbortJob(absl::InternalError("Open MPI has failed to pack a datatype"));
  }
  if (fragment) *size = fragment.size() - header_room;
  return MakeDescriptor(std::move(fragment), total, flags);
}

int BtlSend::Free(mca_btl_base_descriptor_t* descriptor) {
  Freelist<Descriptor>::Handle::FromRaw(static_cast<Descriptor*>(descriptor)->handle);
  return OPAL_SUCCESS;
}

int BtlSend::Send(Endpoint* endpoint, mca_btl_base_descriptor_t* descriptor,
                  mca_btl_base_tag_t tag) {
  Fragment& fragment = static_cast<Descriptor*>(descriptor)->fragment;
  if (!fragment.Resize(descriptor->des_segments->seg_len)) {
    Fail(AsPeer(endpoint), absl::InvalidArgumentError("the message has outgrown its descriptor"));
  }
  sent_.Add(fragment.size());
  // Copy the flags: once the send is queued, another thread may free the descriptor.
  const uint32_t flags = descriptor->des_flags;
  const bool batched = btl_.ShouldBatchNextSend();
  const bool needs_callback = batched || (flags & MCA_BTL_DES_SEND_ALWAYS_CALLBACK) != 0;
  const absl::StatusOr<Outcome> outcome =
      btl_.transport().Send(AsPeer(endpoint), tag, fragment, {OnSent, {this, descriptor}},
                            {.priority = !batched, .always_call_back = needs_callback});
  if (!outcome.ok()) Fail(AsPeer(endpoint), outcome.status());
  if (!batched) btl_.transport().SendPending();
  if (needs_callback || *outcome == Outcome::kQueued) return OPAL_SUCCESS;
  if ((flags & MCA_BTL_DES_FLAGS_BTL_OWNERSHIP) != 0) Free(descriptor);
  return kCompletedInline;
}

int BtlSend::SendImmediate(Endpoint* endpoint, opal_convertor_t* convertor, void* header,
                           size_t header_size, size_t payload_size, uint8_t order, uint32_t flags,
                           mca_btl_base_tag_t tag, mca_btl_base_descriptor_t** fallback) {
  // Data that needs packing is refused untouched, since the caller can pack it just as well.
  const auto payload = ContiguousBytes(convertor, payload_size);
  if (payload && !btl_.ShouldBatchNextSend()) {
    const absl::StatusOr<Outcome> outcome = btl_.transport().SendImmediate(
        AsPeer(endpoint), tag, {static_cast<const std::byte*>(header), header_size}, *payload,
        {.priority = true});
    if (!outcome.ok()) Fail(AsPeer(endpoint), outcome.status());
    if (*outcome == Outcome::kDone) {
      btl_.transport().SendPending();
      sent_.Add(header_size + payload_size);
      return OPAL_SUCCESS;
    }
  }
  if (fallback != nullptr) *fallback = Allocate(endpoint, order, header_size + payload_size, flags);
  return OPAL_ERR_RESOURCE_BUSY;
}

void BtlSend::OnMessage(void* context, onesided::Peer*, onesided::Tag tag,
                        std::span<std::byte> message) {
  const BtlModule& btl = *static_cast<const BtlModule*>(context);
  const auto [callback, data] = mca_btl_base_active_message_trigger[tag];
  if (callback == nullptr) [[unlikely]] {
    btl.AbortJob(absl::InvalidArgumentError(
        absl::StrCat("a message has the tag ", tag, ", which Open MPI does not use here")));
  }
  mca_btl_base_segment_t segment = SegmentOf(message);
  mca_btl_base_descriptor_t descriptor{.des_segments = &segment, .des_segment_count = 1};
  callback(btl.module(), tag, &descriptor, data);
}

void BtlSend::OnSent(const onesided::Callback::Args& result) {
  BtlSend& self = *static_cast<BtlSend*>(result.opaque[0]);
  auto* descriptor = static_cast<mca_btl_base_descriptor_t*>(result.opaque[1]);
  // Read this first, since the callback may free a descriptor that Open MPI owns.
  const bool btl_owned = (descriptor->des_flags & MCA_BTL_DES_FLAGS_BTL_OWNERSHIP) != 0;
  if (!self.btl_.closed()) {
    if (!result.status.ok()) self.Fail(result.peer, result.status);
    if (descriptor->des_cbfunc != nullptr) {
      descriptor->des_cbfunc(self.btl_.module(), AsEndpoint(result.peer), descriptor, OPAL_SUCCESS);
    }
  }
  if (btl_owned) self.Free(descriptor);
}

BtlSend::Descriptor* BtlSend::MakeDescriptor(Fragment fragment, size_t size, uint32_t flags) {
  if (!fragment) [[unlikely]] {
    const absl::Status why = btl_.transport().AllocationError(size);
    btl_.AbortJob(absl::ResourceExhaustedError(
        absl::StrCat("there is no room for a message: ", why.message())));
  }
  auto handle = descriptors_.Allocate(std::move(fragment), flags);
  if (!handle) btl_.AbortJob(descriptors_.growth_failure());
  Descriptor* descriptor = handle.get();
  descriptor->handle = std::move(handle).IntoRaw();
  return descriptor;
}

void BtlSend::Fail(const onesided::Peer& peer, const absl::Status& cause) {
  btl_.AbortJob(Annotate(absl::StrCat("it cannot send to ", procs_.NameOf(peer)), cause));
}

}  // namespace weft::mpi
