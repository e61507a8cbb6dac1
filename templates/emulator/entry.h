// Describes a kernel to the runtime. The driver includes this after the instance's source.
#pragma once

namespace hipkiln::emulator {

template <class Arguments>
Arguments arguments_of(void (*)(Arguments));

template <auto Function>
constexpr Kernel describe(u32 threads) {
  using Arguments = decltype(arguments_of(Function));
  return {[](const void* kernarg) { Function(*static_cast<const Arguments*>(kernarg)); },
          sizeof(Arguments), threads, arch::kWaveSize};
}

}  // namespace hipkiln::emulator

// __launch_bounds__ made the kernel a template that exists for one block size: find that size.
#define HIPKILN_EXPORT_KERNEL(name)                                            \
  template <int Threads>                                                       \
  constexpr hipkiln::emulator::Kernel find_##name() {                          \
    static_assert(Threads <= 1024, "a block has 32, 64, ... or 1024 threads"); \
    if constexpr (requires { &name<Threads>; })                                \
      return hipkiln::emulator::describe<name<Threads>>(Threads);              \
    else if constexpr (Threads <= 1024)                                        \
      return find_##name<Threads + 32>();                                      \
  }                                                                            \
  extern "C" [[gnu::visibility("default")]] const auto emulated_##name = find_##name<32>();
