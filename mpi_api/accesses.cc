#include "mpi_api/accesses.h"

#include <atomic>
#include <bit>
#include <utility>

namespace weft::mpi {
namespace {

using onesided::Atomic;
using onesided::Callback;
using onesided::Local;
using onesided::Outcome;
using onesided::Remote;

onesided::Rights RightsFor(uint32_t flags) {
  onesided::Rights rights = 0;
  if ((flags & MCA_BTL_REG_FLAG_LOCAL_WRITE) != 0) rights |= onesided::kLocalWrite;
  if ((flags & MCA_BTL_REG_FLAG_REMOTE_READ) != 0) rights |= onesided::kRemoteRead;
  if ((flags & MCA_BTL_REG_FLAG_REMOTE_WRITE) != 0) rights |= onesided::kRemoteWrite;
  if ((flags & MCA_BTL_REG_FLAG_REMOTE_ATOMIC) != 0) rights |= onesided::kRemoteAtomic;
  return rights;
}

std::span<std::byte> BytesAt(void* first, size_t size) {
  return {static_cast<std::byte*>(first), size};
}

// osc/rdma updates a short element by swapping the whole word around it, even at a window's edge.
std::span<std::byte> WholeWordsAround(std::span<std::byte> bytes) {
  constexpr size_t kWord = sizeof(uint64_t);
  if (bytes.empty()) return bytes;
  const size_t lead = reinterpret_cast<uintptr_t>(bytes.data()) % kWord;
  return {bytes.data() - lead, (lead + bytes.size() + kWord - 1) / kWord * kWord};
}

template <typename Word>
uint64_t ApplyTo(uint64_t address, const Atomic& atomic) {
  const std::atomic_ref word(*std::bit_cast<Word*>(address));
  Word old = word.load();
  while (!word.compare_exchange_weak(old, static_cast<Word>(atomic.AppliedTo(old)))) {
  }
  return old;
}

}  // namespace

Accesses::Handle* Accesses::Register(Endpoint*, void* base, size_t size, uint32_t flags) {
  const onesided::Rights rights = RightsFor(flags);
  std::span<std::byte> bytes = BytesAt(base, size);
  if ((rights & onesided::kRemoteAtomic) != 0) bytes = WholeWordsAround(bytes);
  const absl::StatusOr<onesided::Region*> region = carrier_.transport().Register(bytes, rights);
  if (region.ok()) return std::make_unique<Handle>((*region)->key, *region).release();
  // ob1 then falls back to copying the message.
  if (carrier_.log().IsFirst("a registration for Open MPI")) {
    carrier_.log().Alert(
        absl::StrCat("cannot register ", size, " bytes: ", region.status().message()));
  }
  return nullptr;
}

int Accesses::Deregister(Handle* handle) {
  const std::unique_ptr<Handle> owner(handle);
  // Fatal: the memory is about to be reused, and a peer could still write to it.
  if (const absl::Status status = carrier_.transport().Deregister(handle->region); !status.ok()) {
    carrier_.EndJob(Annotate("it cannot deregister memory", status));
  }
  return OPAL_SUCCESS;
}

int Accesses::Put(Endpoint* endpoint, void* local, uint64_t remote, Handle* local_handle,
                  Handle* remote_handle, size_t size, int, int, OnEnd callback, void* context,
                  void* data) {
  const Order order{AsPeer(endpoint),
                    BytesAt(local, size),
                    remote,
                    remote_handle,
                    {callback, context, data, local_handle}};
  const int code = Start(order, [&](Local source, Remote target, const Callback& on_over) {
    return carrier_.transport().Put(order.peer, source, target, on_over);
  });
  if (code == OPAL_SUCCESS) puts_.Add(size);
  return code;
}

int Accesses::Get(Endpoint* endpoint, void* local, uint64_t remote, Handle* local_handle,
                  Handle* remote_handle, size_t size, int, int, OnEnd callback, void* context,
                  void* data) {
  const Order order{AsPeer(endpoint),
                    BytesAt(local, size),
                    remote,
                    remote_handle,
                    {callback, context, data, local_handle}};
  const int code = Start(order, [&](Local destination, Remote source, const Callback& on_over) {
    return carrier_.transport().Get(order.peer, destination, source, on_over);
  });
  if (code == OPAL_SUCCESS) gets_.Add(size);
  return code;
}

int Accesses::Apply(Endpoint* endpoint, uint64_t remote, Handle* remote_handle,
                    mca_btl_base_atomic_op_t operation, uint64_t operand, int flags, int order,
                    OnEnd callback, void* context, void* data) {
  return FetchAndApply(endpoint, nullptr, remote, nullptr, remote_handle, operation, operand, flags,
                       order, callback, context, data);
}

int Accesses::FetchAndApply(Endpoint* endpoint, void* old, uint64_t remote, Handle* local_handle,
                            Handle* remote_handle, mca_btl_base_atomic_op_t operation,
                            uint64_t operand, int flags, int, OnEnd callback, void* context,
                            void* data) {
  if (operation != MCA_BTL_ATOMIC_ADD && operation != MCA_BTL_ATOMIC_SWAP) {
    // osc/rdma requests other operations too, and would retry forever on any other error code.
    return OPAL_ERR_NOT_SUPPORTED;
  }
  const auto kind = operation == MCA_BTL_ATOMIC_ADD ? Atomic::Kind::kAdd : Atomic::Kind::kSwap;
  return StartAtomic({AsPeer(endpoint),
                      BytesAt(old, 0),
                      remote,
                      remote_handle,
                      {callback, context, data, local_handle}},
                     {.kind = kind, .operand = operand}, flags);
}

int Accesses::CompareAndSwap(Endpoint* endpoint, void* old, uint64_t remote, Handle* local_handle,
                             Handle* remote_handle, uint64_t expected, uint64_t operand, int flags,
                             int, OnEnd callback, void* context, void* data) {
  return StartAtomic({AsPeer(endpoint),
                      BytesAt(old, 0),
                      remote,
                      remote_handle,
                      {callback, context, data, local_handle}},
                     {.kind = Atomic::Kind::kCompareSwap, .operand = operand, .expected = expected},
                     flags);
}

std::string Accesses::DescribeTraffic() const {
  return absl::StrCat(puts_.Describe("puts"), ", ", gets_.Describe("gets"), ", ",
                      atomics_.Describe("atomics"));
}

void Accesses::OnOver(const Callback::Report& report) {
  Accesses& self = *static_cast<Accesses*>(report.opaque[0]);
  const Completion completion = *Freelist<Completion>::Handle::FromRaw(report.opaque[1]);
  if (self.carrier_.closed()) return;
  if (!report.status.ok()) self.Fail(report.peer, report.status);
  self.Complete(completion, report.peer, report.local);
}

int Accesses::Start(const Order& order, Post post) {
  // A remote handle holds only the rkey, and may be unaligned within a message.
  const absl::StatusOr<onesided::Key> key =
      onesided::Key::Unpack({reinterpret_cast<const std::byte*>(order.remote_handle),
                             order.remote_handle != nullptr ? sizeof(onesided::Key) : 0});
  if (!key.ok()) Fail(order.peer, key.status());
  auto completion = completions_.Allocate(order.completion);
  if (!completion) carrier_.EndJob(completions_.growth_failure());
  const Callback on_over{OnOver, {this, std::move(completion).IntoRaw()}};
  const Handle* local_handle = order.completion.local_handle;
  const Local local{order.local, local_handle != nullptr ? local_handle->region : nullptr};

  const absl::StatusOr<Outcome> outcome = post(local, {*key, order.remote}, on_over);
  if (!outcome.ok()) Fail(order.peer, outcome.status());
  if (*outcome == Outcome::kQueued) return OPAL_SUCCESS;
  completion = Freelist<Completion>::Handle::FromRaw(on_over.opaque[1]);
  if (*outcome == Outcome::kBusy) return OPAL_ERR_OUT_OF_RESOURCE;
  // A zero-length operation is done at once. osc/rdma would take the code for that as a failure.
  Complete(*completion, order.peer, local.bytes.data());
  return OPAL_SUCCESS;
}

int Accesses::StartAtomic(Order order, Atomic atomic, int flags) {
  atomic.width = (flags & MCA_BTL_ATOMIC_FLAG_32BIT) != 0 ? 4 : 8;
  if ((flags & MCA_BTL_ATOMIC_FLAG_FLOAT) != 0 || order.remote % atomic.width != 0) {
    return OPAL_ERR_NOT_SUPPORTED;
  }
  if (order.local.data() != nullptr) order.local = {order.local.data(), atomic.width};
  if (order.remote_handle == nullptr) return ApplyHere(order, atomic);
  const int code = Start(order, [&](Local old, Remote word, const Callback& on_over) {
    return carrier_.transport().Apply(order.peer, word, atomic, old, on_over);
  });
  if (code != OPAL_SUCCESS) return code;
  // Send now: osc/rdma releases locks with atomics, and returns to the application without polling.
  carrier_.transport().Push();
  atomics_.Add(atomic.width);
  return code;
}

// If a window lies within one host, Open MPI 4.1.4 asks for a compare-and-swap even on memory that
// this process has mapped. It then passes no rkey, and the address is local.
int Accesses::ApplyHere(const Order& order, const Atomic& atomic) {
  if (!carrier_.transport().atomics_agree_with_cpu()) {
    Fail(order.peer, absl::UnimplementedError(
                         "this Open MPI mixes the CPU's atomics with the NIC's in a window within "
                         "one host; use 4.1.8, or --mca osc pt2pt"));
  }
  const uint64_t old = atomic.width == 4 ? ApplyTo<uint32_t>(order.remote, atomic)
                                         : ApplyTo<uint64_t>(order.remote, atomic);
  Emit(BytesOf(old).first(order.local.size()), order.local.data());
  Complete(order.completion, order.peer, order.local.data());
  return OPAL_SUCCESS;
}

void Accesses::Complete(const Completion& completion, onesided::Peer& peer,
                        std::byte* local) const {
  if (completion.callback == nullptr) return;
  completion.callback(carrier_.module(), AsEndpoint(peer), local, completion.local_handle,
                      completion.context, completion.data, OPAL_SUCCESS);
}

void Accesses::Fail(const onesided::Peer& peer, const absl::Status& cause) {
  carrier_.EndJob(
      Annotate(absl::StrCat("it cannot access the memory of ", directory_.NameOf(peer)), cause));
}

}  // namespace weft::mpi
