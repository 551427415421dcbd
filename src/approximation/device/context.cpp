// What `tch` cannot reach of libtorch's global context: its generators, for stream.rs, and its choice of kernels, for
// runtime.rs. No exception may reach Rust.

#include <ATen/Context.h>

#include <memory>

namespace {

struct Loan {
    at::Generator generator;
    c10::intrusive_ptr<c10::TensorImpl> state;
};

// -1 is the CPU, -2 is MPS, and any other number is that of a CUDA device.
c10::Device device_of(int32_t number) {
    if (number >= 0) return c10::Device(c10::kCUDA, static_cast<c10::DeviceIndex>(number));
    return c10::Device(number == -2 ? c10::kMPS : c10::kCPU);
}

}  // namespace

// Returns null if it fails.
extern "C" void* autodidact_borrow_generator(int32_t device, uint64_t seed) {
    try {
        auto loan = std::make_unique<Loan>();
        loan->generator = at::globalContext().defaultGenerator(device_of(device));
        std::lock_guard<std::mutex> lock(loan->generator.mutex());
        loan->state = loan->generator.getIntrusivePtr()->get_state();
        loan->generator.set_current_seed(seed);
        return loan.release();
    } catch (...) {
        return nullptr;
    }
}

extern "C" void autodidact_return_generator(void* borrowed) {
    std::unique_ptr<Loan> loan(static_cast<Loan*>(borrowed));
    try {
        std::lock_guard<std::mutex> lock(loan->generator.mutex());
        loan->generator.getIntrusivePtr()->set_state(*loan->state);
    } catch (...) {
        // A generator refuses only a state that is not of its kind, and this one is its own.
    }
}

// Returns whether it has worked.
extern "C" bool autodidact_choose_exact_kernels() {
    try {
        at::Context& context = at::globalContext();
        context.setAllowTF32CuDNN(false);
        context.setBenchmarkCuDNN(false);
        context.setDeterministicCuDNN(true);
        // An operation of a custom trunk that has no deterministic kernel still runs, and libtorch warns of it.
        context.setDeterministicAlgorithms(true, /*warn_only=*/true);
        context.setDeterministicFillUninitializedMemory(false);
        return true;
    } catch (...) {
        return false;
    }
}
