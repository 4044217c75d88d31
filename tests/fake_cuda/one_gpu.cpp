// Loaded before a CPU build of torch, this answers for one GPU with cuDNN. Fake tensors need nothing more of a device.
#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

namespace at {

// Autograd records events and waits for streams, which torch's own idle device refuses.
struct IdleGPU : c10::impl::DeviceGuardImplInterface {
  static Device gpu() { return {kCUDA, 0}; }
  static Stream stream() { return Stream(Stream::DEFAULT, gpu()); }

  DeviceType type() const override { return kCUDA; }
  DeviceIndex deviceCount() const noexcept override { return 1; }
  Device getDevice() const override { return gpu(); }
  Device exchangeDevice(Device) const override { return gpu(); }
  Stream getStream(Device) const noexcept override { return stream(); }
  Stream getDefaultStream(Device) const override { return stream(); }
  Stream exchangeStream(Stream) const noexcept override { return stream(); }
  void setDevice(Device) const override {}
  void uncheckedSetDevice(Device) const noexcept override {}
  void record(void**, const Stream&, DeviceIndex, c10::EventFlag) const override {}
  void block(void*, const Stream&) const override {}
};
C10_REGISTER_GUARD_IMPL(CUDA, IdleGPU);

// torch looks the class up by this name.
struct CUDAHooks : CUDAHooksInterface {
  explicit CUDAHooks(CUDAHooksArgs) {}
  static constexpr long kCuDNN = 91000;

  void init() const override {}
  DeviceIndex deviceCount() const override { return 1; }
  bool hasPrimaryContext(DeviceIndex) const override { return false; }
  long versionCuDNN() const override { return kCuDNN; }
  long versionRuntimeCuDNN() const override { return kCuDNN; }
  double batchnormMinEpsilonCuDNN() const override { return 0; }
#define YES(question) bool question() const override { return true; }
  YES(isBuilt) YES(hasCUDA) YES(hasCuDNN) YES(compiledWithCuDNN) YES(supportsBFloat16ConvolutionWithCuDNNv8)
  YES(supportsDepthwiseConvolutionWithCuDNN) YES(supportsDilatedConvolutionWithCuDNN)
};
REGISTER_CUDA_HOOKS(CUDAHooks);

}  // namespace at
