// Each communicator has domains of its own, and closes them on threads of their own.

#include <barrier>
#include <thread>
#include <vector>

#include "fabric/ofi/objects.h"
#include "tests/support/must.h"

namespace weft::soft_efa {
namespace {

using test::Must;

// efa in 1.22 keeps the process's domains in a list without a lock. A race leaves a freed domain
// in that list, and the process soon crashes.
TEST(Domains, OpenAndCloseOnSeveralThreadsAtOnce) {
  constexpr int kThreads = 2;
  constexpr int kRounds = 40;
  constexpr size_t kDomainsPerRound = 50;
  // NOLINTNEXTLINE(concurrency-mt-unsafe): there is one thread so far.
  const auto library = Must(fabric::Library::Open(std::getenv("WEFT_LIBFABRIC")));
  fi_tx_attr transmit{};
  fi_rx_attr receive{};
  fi_ep_attr endpoint{.type = FI_EP_RDM};
  fi_domain_attr domain{
      .threading = FI_THREAD_SAFE,
      .mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY};
  fi_fabric_attr fabric{};
  const fabric::InfoList nic = Must(library.GetInfo({.caps = FI_MSG,
                                                     .tx_attr = &transmit,
                                                     .rx_attr = &receive,
                                                     .ep_attr = &endpoint,
                                                     .domain_attr = &domain,
                                                     .fabric_attr = &fabric}));
  ASSERT_NE(nic, nullptr);

  std::barrier barrier(kThreads);
  std::vector<std::jthread> threads;
  threads.reserve(kThreads);
  for (int thread = 0; thread < kThreads; ++thread) {
    threads.emplace_back([&] {
      for (int round = 0; round < kRounds; ++round) {
        std::vector<fabric::DomainObjects> opened;
        while (opened.size() < kDomainsPerRound) {
          opened.push_back(Must(fabric::DomainObjects::Open(library, *nic, 16, FI_CQ_FORMAT_DATA)));
          opened.back().cq.reset();
          // So that neighbours in the list belong to different threads.
          barrier.arrive_and_wait();
        }
        for (fabric::DomainObjects& objects : opened) {
          barrier.arrive_and_wait();
          objects.domain.reset();
        }
      }
    });
  }
}

}  // namespace
}  // namespace weft::soft_efa
