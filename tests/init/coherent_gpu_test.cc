// Cache-coherent GPUs, as with Grace. The CPU and a NIC may reach them by two unordered paths.

#include "runtime/init/node_resources.h"
#include "tests/init/on_machine.h"

namespace weft::test {
namespace {

using testing::Contains;
using testing::HasSubstr;
using testing::Not;

class CoherentGpu : public OnMachine {
 protected:
  static void WithResources(const Machine& machine, const std::string& failing_call,
                            absl::FunctionRef<void(const init::NodeResources&)> body) {
    On(machine, {{"TEST_GPU_IS_COHERENT", "1"}, {"WEFT_DISABLE_GDR", "0"}}, [&] {
      cuda::LoadGdrCopy();
      cuda::Driver().Reset({.failing_call = failing_call});
      Log log;
      // Static, because the environment points into the injector until the process exits.
      static EnvInjector injector(log);
      body(Must(init::NodeResources::Discover(ReadProcessEnvironment(), injector, log)));
    });
  }
};

TEST_F(CoherentGpu, MapsSignalMemoryOverPcie) {
  WithResources(P5en(), "", [](const init::NodeResources& resources) {
    Must(resources.gpu_atomics_status);
    const std::span<std::byte> window = cuda::Driver().Allocate(kKiB, 0);
    cuda::Driver().TakeCalls();
    Must(resources.gdrcopy->Map(window));
    EXPECT_THAT(cuda::Driver().TakeCalls(), testing::ElementsAre("gdr_pin_buffer_v2"));
  });
}

TEST_F(CoherentGpu, HasNoSignalsWithoutAPcieMappingIfANicSharesItsSwitch) {
  WithResources(P5en(), "gdr_pin_buffer_v2", [](const init::NodeResources& resources) {
    EXPECT_THAT(resources.gpu_atomics_status.message(),
                HasSubstr("over PCIe, which takes GDRCopy 2.5"));
    EXPECT_EQ(resources.gdrcopy, nullptr);
  });
}

TEST_F(CoherentGpu, UsesTheDefaultMappingIfNoNicSharesItsSwitch) {
  WithResources(BareMachine("efa"), "gdr_pin_buffer_v2", [](const init::NodeResources& resources) {
    Must(resources.gpu_atomics_status);
    EXPECT_THAT(cuda::Driver().TakeCalls(), Contains("gdr_pin_buffer"));
  });
}

TEST_F(CoherentGpu, HasNoFailoverToANicThatCannotRegisterItsBuffers) {
  On(BareMachine("efa"), {{"TEST_GPU_IS_COHERENT", "1"}, {"WEFT_REQUIRE", "failover"}}, [] {
    SetVisibleGpus({"0000:B1:00.0"});
    {
      TestRank both_register;
      EXPECT_THAT(TakeInfoLogs(), Contains(HasSubstr("failover is available")));
      both_register.Listen();
    }
    sim::Simulator().SetInjectedErrors(1, {.dma_bufs = true});
    TestRank rank;
    EXPECT_THAT(TakeInfoLogs(), Not(Contains(HasSubstr("failover is available"))));
    Warnings();
    ExpectListenAndConnectFail(
        rank,
        "WEFT_REQUIRE asks for failover, but a device has neither a second rail "
        "nor a standby");
  });
}

}  // namespace
}  // namespace weft::test
