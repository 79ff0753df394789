#include "mpi_api/messages.h"

#include <algorithm>
#include <utility>

#include "opal/datatype/opal_convertor.h"

namespace weft::mpi {
namespace {

using onesided::Fragment;
using onesided::Outcome;

// What btl_send returns if the send is already complete, and will have no callback.
constexpr int kSent = 1;

static_assert(onesided::kTags == MCA_BTL_TAG_MAX);

mca_btl_base_segment_t SegmentOf(std::span<const std::byte> bytes) {
  return {.seg_addr = {.pval = const_cast<std::byte*>(bytes.data())}, .seg_len = bytes.size()};
}

// Returns the convertor's next `size` bytes in place, or nullopt if they have to be packed.
std::optional<std::span<const std::byte>> InPlace(const opal_convertor_t* convertor, size_t size) {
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

Messages::Descriptor::Descriptor(Fragment taken, uint32_t flags)
    : mca_btl_base_descriptor_t{},
      fragment(std::move(taken)),
      segments{SegmentOf(fragment.bytes()), SegmentOf(fragment.borrowed())} {
  des_segments = segments.data();
  des_segment_count = fragment.borrowed().empty() ? 1 : 2;
  des_flags = flags;
  order = MCA_BTL_NO_ORDER;
}

absl::Status Messages::Listen() {
  for (onesided::Tag tag = 0; tag < onesided::kTags; ++tag) {
    WEFT_RETURN_IF_ERROR(carrier_.transport().SetHandler(tag, {OnMessage, &carrier_}));
  }
  return absl::OkStatus();
}

mca_btl_base_descriptor_t* Messages::Allocate(Endpoint*, uint8_t, size_t size, uint32_t flags) {
  return Lend(carrier_.transport().Allocate(size), size, flags);
}

mca_btl_base_descriptor_t* Messages::Prepare(Endpoint*, opal_convertor_t* convertor, uint8_t,
                                             size_t header_room, size_t* size, uint32_t flags) {
  onesided::Transport& transport = carrier_.transport();
  const size_t total = std::max(header_room, std::min(header_room + *size, onesided::kLargestSend));
  const auto data = InPlace(convertor, *size);
  Fragment fragment = data ? transport.Prepare(header_room, *data) : transport.Allocate(total);
  if (fragment && !data && !Pack(convertor, header_room, fragment)) {
    carrier_.EndJob(absl::InternalError("Open MPI has failed to pack a datatype"));
  }
  if (fragment) *size = fragment.size() - header_room;
  return Lend(std::move(fragment), total, flags);
}

int Messages::Free(mca_btl_base_descriptor_t* descriptor) {
  Freelist<Descriptor>::Handle::FromRaw(static_cast<Descriptor*>(descriptor)->handle);
  return OPAL_SUCCESS;
}

int Messages::Send(Endpoint* endpoint, mca_btl_base_descriptor_t* descriptor,
                   mca_btl_base_tag_t tag) {
  Fragment& fragment = static_cast<Descriptor*>(descriptor)->fragment;
  if (!fragment.Resize(descriptor->des_segments->seg_len)) {
    Fail(AsPeer(endpoint), absl::InvalidArgumentError("the message has outgrown its descriptor"));
  }
  sent_.Add(fragment.size());
  // Copy the flags: once the send is queued, another thread may free the descriptor.
  const uint32_t flags = descriptor->des_flags;
  const bool waits = carrier_.NextSendWaits();
  const bool calls_back = waits || (flags & MCA_BTL_DES_SEND_ALWAYS_CALLBACK) != 0;
  const absl::StatusOr<Outcome> outcome =
      carrier_.transport().Send(AsPeer(endpoint), tag, fragment, {OnSent, {this, descriptor}},
                                {.priority = !waits, .always_call_back = calls_back});
  if (!outcome.ok()) Fail(AsPeer(endpoint), outcome.status());
  if (!waits) carrier_.transport().Push();
  if (calls_back || *outcome == Outcome::kQueued) return OPAL_SUCCESS;
  if ((flags & MCA_BTL_DES_FLAGS_BTL_OWNERSHIP) != 0) Free(descriptor);
  return kSent;
}

int Messages::SendImmediate(Endpoint* endpoint, opal_convertor_t* convertor, void* header,
                            size_t header_size, size_t payload_size, uint8_t order, uint32_t flags,
                            mca_btl_base_tag_t tag, mca_btl_base_descriptor_t** instead) {
  // Data that needs packing is refused untouched, since the caller can pack it just as well.
  const auto payload = InPlace(convertor, payload_size);
  if (payload && !carrier_.NextSendWaits()) {
    const absl::StatusOr<Outcome> outcome = carrier_.transport().SendImmediate(
        AsPeer(endpoint), tag, {static_cast<const std::byte*>(header), header_size}, *payload,
        {.priority = true});
    if (!outcome.ok()) Fail(AsPeer(endpoint), outcome.status());
    if (*outcome == Outcome::kDone) {
      carrier_.transport().Push();
      sent_.Add(header_size + payload_size);
      return OPAL_SUCCESS;
    }
  }
  if (instead != nullptr) *instead = Allocate(endpoint, order, header_size + payload_size, flags);
  return OPAL_ERR_RESOURCE_BUSY;
}

void Messages::OnMessage(void* context, onesided::Peer*, onesided::Tag tag,
                         std::span<std::byte> message) {
  const Carrier& carrier = *static_cast<const Carrier*>(context);
  const auto [callback, data] = mca_btl_base_active_message_trigger[tag];
  if (callback == nullptr) [[unlikely]] {
    carrier.EndJob(absl::InvalidArgumentError(
        absl::StrCat("a message has the tag ", tag, ", which Open MPI does not use here")));
  }
  mca_btl_base_segment_t segment = SegmentOf(message);
  mca_btl_base_descriptor_t descriptor{.des_segments = &segment, .des_segment_count = 1};
  callback(carrier.module(), tag, &descriptor, data);
}

void Messages::OnSent(const onesided::Callback::Report& report) {
  Messages& self = *static_cast<Messages*>(report.opaque[0]);
  auto* descriptor = static_cast<mca_btl_base_descriptor_t*>(report.opaque[1]);
  // Read this first, since the callback may free a descriptor that Open MPI owns.
  const bool ours = (descriptor->des_flags & MCA_BTL_DES_FLAGS_BTL_OWNERSHIP) != 0;
  if (!self.carrier_.closed()) {
    if (!report.status.ok()) self.Fail(report.peer, report.status);
    if (descriptor->des_cbfunc != nullptr) {
      descriptor->des_cbfunc(self.carrier_.module(), AsEndpoint(report.peer), descriptor,
                             OPAL_SUCCESS);
    }
  }
  if (ours) self.Free(descriptor);
}

Messages::Descriptor* Messages::Lend(Fragment fragment, size_t size, uint32_t flags) {
  if (!fragment) [[unlikely]] {
    const absl::Status why = carrier_.transport().WhyNoFragment(size);
    carrier_.EndJob(absl::ResourceExhaustedError(
        absl::StrCat("there is no room for a message: ", why.message())));
  }
  auto handle = descriptors_.Allocate(std::move(fragment), flags);
  if (!handle) carrier_.EndJob(descriptors_.growth_failure());
  Descriptor* descriptor = handle.get();
  descriptor->handle = std::move(handle).IntoRaw();
  return descriptor;
}

void Messages::Fail(const onesided::Peer& peer, const absl::Status& cause) {
  carrier_.EndJob(Annotate(absl::StrCat("it cannot send to ", directory_.NameOf(peer)), cause));
}

}  // namespace weft::mpi
